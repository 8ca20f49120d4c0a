// Fusion. Element-wise kernels run on each piece of a tensor as soon as the kernel before has finished it,
// while it is still in the cache. They are the same kernels, so the bits are those of running them one after
// another.
#pragma once

#include <map>

#include "baton/engine/graph/tasks.h"
#include "baton/engine/runtime/backend.h"

namespace baton {

/// A node, and then its followers. Each of those reads the result of any node before it.
using Chain = std::vector<int>;

/// For each task, its nodes that have a kernel, in an order that can be run. `owners` sees through the nodes
/// that only rename.
std::vector<std::vector<Chain>> chain_nodes(const Graph& graph, const Tasks& tasks,
                                            const std::vector<Kernel>& kernels,
                                            const std::vector<TensorId>& owners);

/// The nodes of one task whose EarlyPass can run with an earlier chain, by the first node of that chain.
/// `owners` is as above.
std::multimap<int, int> find_early_passes(const Graph& graph, const std::vector<Chain>& chains,
                                          const std::vector<Kernel>& kernels,
                                          const std::vector<TensorId>& owners);

}  // namespace baton
