// Classic distillation, and what the other terms that have a teacher share with it.
#pragma once

#include "baton/engine/losses/loss.h"

namespace baton {

/// Reads an option, and adds its key to those that the term allows.
const Setting& read_option(Setting& setting, Names& keys, const char* key, const Setting& fallback);
float read_temperature(Setting& setting, Names& keys, double usual);
void read_mask(Loss& loss, Setting& setting, Names& keys);

/// The log-probabilities at the temperature of a term that compares logits.
Value softened(const Loss& loss, const Value& scores);
/// A factor on such a term, which keeps the gradient's size as the temperature changes.
double squared_temperature(const Loss& loss);
/// Each class's share of KL(target ‖ prediction), from log-probabilities. One that the target rules out adds
/// nothing.
Value divergence(const Value& target, const Value& prediction);

void read_kd(Loss& loss, Setting& setting, Names& keys);
void fit_logits(Loss& loss, const TensorType& prediction, const TensorType& target);
Value kd_sum(const Loss& loss, const LossInputs& inputs);

/// What of the targets has to reach the term: their ensemble or, with `top_k`, two tensors that stand for its
/// likeliest classes. With `items`, no work is spent on those that do not count.
Values condense_targets(const Loss& loss, const Values& targets, const Value& items = {});

struct TopClasses {
  /// [..., top_k + 1]. The last is that of all other classes together, the tail.
  Value log_probabilities;
  /// [..., top_k], the likeliest first.
  Value classes;
};

/// From those two tensors.
TopClasses top_classes(const Loss& loss, const Values& condensed);

}  // namespace baton
