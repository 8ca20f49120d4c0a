// Between the C API's tensors and the engine's.
#pragma once

#include "baton.h"
#include "baton/engine/base/spelling.h"
#include "baton/engine/base/tensor.h"

struct baton_tensors {  // NOLINT(readability-identifier-naming)
  std::vector<std::pair<std::string, baton::Tensor>> entries;
};

namespace baton::capi {

/// Throws for a type or a shape that no tensor has.
TensorType type_of(const baton_tensor& given);
/// It refers to the caller's memory.
Tensor borrowed(const baton_tensor& given);
baton_tensor view_of(const Tensor& tensor);

/// Those of `names` that there are. They share their memory, unless they are in files or on a GPU.
baton_tensors in_order(const TensorMap& tensors, const Names& names);
inline baton_tensors in_order(const TensorMap& tensors) { return in_order(tensors, keys_of(tensors)); }

}  // namespace baton::capi
