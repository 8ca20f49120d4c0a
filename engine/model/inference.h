// A trained model in the form that others use it.
#pragma once

#include "baton/engine/model/objective.h"

namespace baton {

/// The objective's model with its adapters merged and the data's normalisation in front, so that it takes the
/// fields as they are in their files, with pictures as floats in 0..1. All its inputs are declared, with a
/// batch of any size. An output that a layer gives is named "output".
Model inference_model(const Objective& objective);

}  // namespace baton
