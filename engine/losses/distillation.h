// The terms that compare one model's tensor with another's. docs/distillation.md has their formulas.
#pragma once

#include "baton/engine/losses/loss.h"

namespace baton {

void read_distillation(Loss& loss, Setting& setting, Names& keys);
void fit_distillation(Loss& loss, const TensorType& prediction, const TensorType& target);

/// What of the targets has to reach the term: their ensemble, or with `top_k` its highest scores and their
/// classes.
Values condense_targets(const Loss& loss, const Values& targets);

/// A value for each item.
Value distillation_values(const Loss& loss, const LossInputs& inputs);

}  // namespace baton
