// Some gradients only pass or block their input, as a ReLU's does, and need one bit of each saved value.
#pragma once

#include "baton/engine/graph/graph.h"

namespace baton {

/// Where the backward pass reads an activation for nothing else, keeps those bits in its place. No bit of the
/// results changes.
Graph keep_masks_as_bits(const Graph& graph);

}  // namespace baton
