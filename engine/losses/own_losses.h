// The terms whose formula is the user's: a model's output, or a file.
#pragma once

#include "baton/engine/losses/loss.h"

namespace baton {

/// Only allows the keys. The reader of the experiment opens the file, and sets the options.
void read_file_loss(Loss& loss, Setting& setting, Names& keys);
void fit_own_loss(Loss& loss, const TensorType& values, const TensorType& samples);
Value own_loss_sum(const Loss& loss, const LossInputs& inputs);

}  // namespace baton
