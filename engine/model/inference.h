// A trained model in the form that others use it.
#pragma once

#include "baton/engine/model/part.h"

namespace baton {

/// The part's model with its adapters merged and its fixed transforms in front, so that it takes the
/// fields as they are in their files, with pictures as floats in 0..1. All its inputs are declared, with a
/// batch of any size. An output that a layer gives is named "output".
Model inference_model(const Part& part, const Dataset& data);

/// How to transpose pictures of this shape, if the input takes them only with their channels at the other
/// end. Empty if not.
Ints channel_turn(const DeclaredInput& declared, const Shape& pictures);

/// One sample's type for each input of that model.
std::map<std::string, TensorType> example_inputs(const Part& part, const Dataset& data);

}  // namespace baton
