// Gives a product the bias and the ReLU that follow it, where they would otherwise need a kernel of their
// own.
#pragma once

#include "baton/engine/graph/graph.h"

namespace baton::gpu {

/// The result has Affine nodes.
Graph absorb_epilogues(const Graph& graph);

}  // namespace baton::gpu
