// Cross-entropy over a large vocabulary, without the logits. See primitives/head.cpp.
#pragma once

#include "baton/engine/losses/loss.h"

namespace baton {

/// The outputs of HeadLoss or, unless it `trains`, of HeadScores. Nothing unless the term is plain
/// cross-entropy, and its prediction is a product with a weight of many classes.
Values chunked_head(const Loss& loss, const LossInputs& inputs, bool trains);

}  // namespace baton
