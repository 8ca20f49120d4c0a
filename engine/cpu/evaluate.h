// Runs one primitive at once, on the calling thread. Constant folding uses it.
#pragma once

#include <vector>

#include "baton/engine/base/attributes.h"

namespace baton {

struct Primitive;

std::vector<Tensor> evaluate(const Primitive& primitive, const Attributes& attributes,
                             const std::vector<Tensor>& inputs);

}  // namespace baton
