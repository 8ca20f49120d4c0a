// Fusion. Element-wise kernels run on each piece of a tensor as soon as the kernel before has finished it,
// while it is still in the cache. They are the same kernels, so the bits are those of running them one after
// another.
#pragma once

#include <map>

#include "baton/engine/graph/tasks.h"
#include "baton/engine/runtime/backend.h"

namespace baton {

/// A node, and then its followers. Each of those reads the result of any node before it, or leads to one that
/// does.
using Chain = std::vector<int>;

/// Who reads each tensor. `owners` sees through the nodes that only rename. The graph must outlive it.
class TensorReaders {
 public:
  TensorReaders(const Graph& graph, std::vector<TensorId> owners);

  TensorId owner_of(TensorId id) const { return owners_[id]; }
  const std::vector<int>& of(TensorId owner) const { return nodes_[owner]; }
  /// For Kernel::join.
  std::vector<ChainedNode> describe(std::span<const int> run) const;

 private:
  const Graph& graph_;
  std::vector<TensorId> owners_;
  /// By tensor.
  std::vector<std::vector<int>> nodes_;
  std::vector<bool> is_output_;
};

/// For each task, its nodes that have a kernel, in an order that can be run.
std::vector<std::vector<Chain>> chain_nodes(const Graph& graph, const Tasks& tasks,
                                            const std::vector<Kernel>& kernels, const TensorReaders& readers);

/// The nodes of one task whose EarlyPass can run with an earlier chain, by the first node of that chain.
/// `owners` is as above.
std::multimap<int, int> find_early_passes(const Graph& graph, const std::vector<Chain>& chains,
                                          const std::vector<Kernel>& kernels,
                                          const std::vector<TensorId>& owners);

/// The tensors of floats, other than the first node's result and of its size, that the followers and those
/// early passes touch. Each is its own owner.
std::vector<TensorId> find_companions(const Graph& graph, const Chain& chain,
                                      const std::vector<int>& early_passes,
                                      const std::vector<TensorId>& owners);

/// Of the tensors that a chain reads from others, and of the places that it writes.
double moved_bytes(const Graph& graph, const Chain& chain, const std::vector<TensorId>& owners);

}  // namespace baton
