// What the tensors that cross links are, in the words that users read.
#pragma once

#include "baton/orchestrator/experiment/experiment.h"

namespace baton {

/// What a tensor that travels under this name is, such as "activation", "field" or "weights", and the name
/// that users know it by, if any.
struct Cargo {
  std::string kind;
  std::string name;

  auto operator<=>(const Cargo&) const = default;
};
Cargo cargo_of(const Experiment& experiment, const std::string& name);

}  // namespace baton
