// How the clients of a run come to one preparation. Each surveys its own training data, and what they have
// found is pooled by name.
#pragma once

#include "baton/engine/samples/encoding.h"

namespace baton {

struct Survey {
  std::string device;
  /// As survey_data_block() gives it.
  Preparation found;
};

/// The columns in the first device's order, with the statistics of all rows together and the union of the
/// categories. Classes and characters are united too. Throws, with their names, if the columns differ.
Preparation pool_surveys(const std::vector<Survey>& surveys);

}  // namespace baton
