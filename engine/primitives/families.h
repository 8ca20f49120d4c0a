// The families of primitives. They are listed by hand because self-registration vanishes from static
// libraries.
#pragma once

#include <vector>

#include "baton/engine/graph/primitive.h"

namespace baton {

using Types = std::vector<TensorType>;

std::vector<Primitive> elementwise_primitives();
std::vector<Primitive> function_primitives();
std::vector<Primitive> layout_primitives();
std::vector<Primitive> indexing_primitives();
std::vector<Primitive> reduce_primitives();
std::vector<Primitive> matmul_primitives();
std::vector<Primitive> conv_primitives();
std::vector<Primitive> pool_primitives();
std::vector<Primitive> normalization_primitives();
std::vector<Primitive> box_primitives();
std::vector<Primitive> mask_primitives();
std::vector<Primitive> fused_primitives();
std::vector<Primitive> attention_primitives();
std::vector<Primitive> head_primitives();
std::vector<Primitive> head_class_primitives();
std::vector<Primitive> cache_primitives();
/// In operators/recurrence.cpp.
std::vector<Primitive> recurrence_primitives();

/// Whether each value of its output follows from those at the same place of its inputs, after broadcasting.
bool is_elementwise(const Primitive& primitive);

}  // namespace baton
