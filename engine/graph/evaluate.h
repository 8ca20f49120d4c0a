// Runs one primitive at once, on the calling thread. Constant folding uses it. It is only declared
// here: the CPU back end defines it, so that code which builds graphs need not include a back end.
#pragma once

#include <vector>

#include "baton/engine/base/attributes.h"

namespace baton {

struct Primitive;

std::vector<Tensor> evaluate(const Primitive& primitive, const Attributes& attributes,
                             const std::vector<Tensor>& inputs);

}  // namespace baton
