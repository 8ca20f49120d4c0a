// The terms that compare one model's tensor with another's. docs/distillation.md has their formulas.
#pragma once

#include "baton/engine/losses/loss.h"

namespace baton {

void read_dkd(Loss& loss, Setting& setting, Names& keys);
void read_dist(Loss& loss, Setting& setting, Names& keys);
void read_rkd(Loss& loss, Setting& setting, Names& keys);
void read_hint(Loss& loss, Setting& setting, Names& keys);
/// For `mse` and `cosine`, which have no adapter unless they ask for one.
void read_features(Loss& loss, Setting& setting, Names& keys);
void read_attention(Loss& loss, Setting& setting, Names& keys);

void fit_features(Loss& loss, const TensorType& prediction, const TensorType& target);
void fit_attention(Loss& loss, const TensorType& prediction, const TensorType& target);
/// For the terms that compare how samples relate to each other, which any two shapes allow.
void fit_relations(Loss& loss, const TensorType& prediction, const TensorType& target);

/// Each gives a value for each item.

Value dkd_values(const Loss& loss, const LossInputs& inputs);
Value dist_values(const Loss& loss, const LossInputs& inputs);
Value hint_values(const Loss& loss, const LossInputs& inputs);
Value cosine_values(const Loss& loss, const LossInputs& inputs);
Value attention_values(const Loss& loss, const LossInputs& inputs);
Value rkd_values(const Loss& loss, const LossInputs& inputs);
Value nopeek_values(const Loss& loss, const LossInputs& inputs);

}  // namespace baton
