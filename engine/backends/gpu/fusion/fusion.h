// Makes generated kernels of a graph's element-wise nodes, views and reductions.
#pragma once

#include "baton/engine/graph/graph.h"

namespace baton::gpu {

/// Generated kernels count elements in 32 bits.
inline bool fits_generated_kernel(const TensorType& type) {
  return type.elements() > 0 && type.elements() < INT32_MAX;
}

/// Tensors keep their ids. Those that exist only within a kernel stay in the graph, but no node names them.
/// Small tensors get kernels of other shapes than large ones, unless it `takes_all_as_large`.
Graph fuse(const Graph& graph, bool takes_all_as_large);

}  // namespace baton::gpu
