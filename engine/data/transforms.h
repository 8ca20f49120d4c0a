// What happens to a field between its file and the model. It is part of the graph, so it runs on the device.
#pragma once

#include <string>
#include <vector>

#include "baton/engine/data/dataset.h"
#include "baton/engine/graph/builder.h"

namespace baton {

/// (x - mean) / deviation, with one value for all, or one for each index of axis 1.
struct Normalize {
  std::string field;
  std::vector<float> mean;
  std::vector<float> deviation;
};

using Transforms = std::vector<Normalize>;

Transforms read_transforms(Setting& list, const Dataset& data);

/// One value, or one for each channel, shaped to broadcast over a batch of `rank` axes.
Tensor channel_values(const std::vector<float>& values, size_t rank);

/// The field as a model or a loss sees it, from `stored` rows of it.
Value prepare_field(const Value& stored, const Field& field, const Transforms& transforms);

}  // namespace baton
