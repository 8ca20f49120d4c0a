// Losses over a large vocabulary, without the logits. See primitives/head.cpp and head_classes.cpp.
#pragma once

#include "baton/engine/losses/loss.h"

namespace baton {

/// With fewer, the logits are small, and one product is faster than its chunks.
inline constexpr int64_t kManyClasses = 2048;

/// Has no values unless the term is plain cross-entropy or `kd` with `top_k`, and its prediction is a product
/// with a weight of many classes.
HeadResults chunked_head(const Loss& loss, const LossInputs& inputs, bool trains);

/// Whether the prediction is a product with a parameter of many classes.
bool trains_head(const Loss& loss, const LossInputs& inputs);

/// The same as chunked_head() for the teacher of such a `kd`: its highest logits with the rest, at the
/// temperature, and their classes. `items` may be empty.
Values chunked_top(const Loss& loss, const Value& logits, const Value& items);

}  // namespace baton
