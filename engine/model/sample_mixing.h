// Finds where a model lets the samples of a batch affect each other. Its results then depend on how batches
// are cut into micro-batches.
#pragma once

#include "baton/engine/model/model.h"

namespace baton {

/// The first such operation, or null. Batch normalisation, which is meant to do it, does not count. The model
/// must take any batch size; `inputs` gives the other axes.
const Operation* find_sample_mixing(const Model& model, const std::map<std::string, TensorType>& inputs);

}  // namespace baton
