// Applies the rules to each node of a graph. On the way it stores what is rounded to bf16 in that type.
#pragma once

#include "baton/engine/backends/gpu/lowering/lowering.h"

namespace baton::gpu {

Graph rewrite(const Graph& graph, const Target& target);

}  // namespace baton::gpu
