// The terms that compare a prediction with labels or values. The table in kinds.cpp says what `read_`, `fit_`
// and `_sum` functions do.
#pragma once

#include "baton/engine/losses/loss.h"

namespace baton {

void read_cross_entropy(Loss& loss, Setting& setting, Names& keys);
void fit_cross_entropy(Loss& loss, const TensorType& prediction, const TensorType& target);
Value cross_entropy_sum(const Loss& loss, const LossInputs& inputs);

void read_binary_cross_entropy(Loss& loss, Setting& setting, Names& keys);
void fit_binary_cross_entropy(Loss& loss, const TensorType& prediction, const TensorType& target);
Value binary_cross_entropy_sum(const Loss& loss, const LossInputs& inputs);

/// For `focal` and `dice`, which are binary if the target has a value for each score.
void fit_labels(Loss& loss, const TensorType& prediction, const TensorType& target);
void read_focal(Loss& loss, Setting& setting, Names& keys);
Value focal_sum(const Loss& loss, const LossInputs& inputs);
void read_dice(Loss& loss, Setting& setting, Names& keys);
Value dice_sum(const Loss& loss, const LossInputs& inputs);

void fit_regression(Loss& loss, const TensorType& prediction, const TensorType& target);
Value l1_values(const Loss& loss, const LossInputs& inputs);
void read_huber(Loss& loss, Setting& setting, Names& keys);
Value huber_values(const Loss& loss, const LossInputs& inputs);

void fit_mse(Loss& loss, const TensorType& prediction, const TensorType& target);
Value mse_sum(const Loss& loss, const LossInputs& inputs);

}  // namespace baton
