// The term that pulls the embeddings of matching samples together, and pushes all others apart. Samples match
// by their labels or, if the term has an operand, each with its own row of that.
#pragma once

#include "baton/engine/losses/loss.h"

namespace baton {

void read_contrastive(Loss& loss, Setting& setting, Names& keys);
void fit_contrastive(Loss& loss, const TensorType& prediction, const TensorType& target);
Value contrastive_sum(const Loss& loss, const LossInputs& inputs);

}  // namespace baton
