#include "baton/engine/runtime/chains.h"

#include <algorithm>

namespace baton {

std::vector<std::vector<Chain>> chain_nodes(const Graph& graph, const Tasks& tasks,
                                            const std::vector<Kernel>& kernels,
                                            const std::vector<TensorId>& owners) {
  std::vector<std::vector<int>> readers(graph.tensors.size());
  for (int node = 0; node < std::ssize(graph.nodes); ++node) {
    if (!kernels[node].run_range) continue;
    for (const TensorId id : graph.nodes[node].inputs) readers[owners[id]].push_back(node);
  }
  std::vector<bool> is_placed(graph.nodes.size());
  const auto can_follow = [&](int head, int index) {
    const Node& first = graph.nodes[head];
    const Node& node = graph.nodes[index];
    const auto is_ready = [&](TensorId id) {
      const int producer = graph.tensors[owners[id]].producer;
      return producer < 0 || (producer == head ? owners[id] == first.outputs[0] : is_placed[producer]);
    };
    return !is_placed[index] && node.pass == first.pass && node.lane == first.lane &&
           graph.type(node.outputs[0]).elements() == graph.type(first.outputs[0]).elements() &&
           std::ranges::all_of(node.inputs, is_ready);
  };
  // A reader of the latest result comes first, so that a run of nodes stays together and works in place.
  const auto find_follower = [&](const Chain& chain) -> std::optional<int> {
    for (auto node = chain.rbegin(); kernels[chain[0]].announces && node != chain.rend(); ++node) {
      const std::vector<int>& next = readers[graph.nodes[*node].outputs[0]];
      const auto found = std::ranges::find_if(next, [&](int reader) { return can_follow(chain[0], reader); });
      if (found != next.end()) return *found;
    }
    return std::nullopt;
  };
  std::vector<std::vector<Chain>> chains;
  for (const Task& task : tasks.all()) {
    chains.emplace_back();
    for (const int head : task.nodes) {
      if (is_placed[head] || !kernels[head].run) continue;
      Chain& chain = chains.back().emplace_back(Chain{head});
      is_placed[head] = true;
      while (const std::optional<int> next = find_follower(chain))
        is_placed[chain.emplace_back(*next)] = true;
    }
  }
  return chains;
}

std::multimap<int, int> find_early_passes(const Graph& graph, const std::vector<Chain>& chains,
                                          const std::vector<Kernel>& kernels,
                                          const std::vector<TensorId>& owners) {
  std::multimap<int, int> passes;
  std::map<int, size_t> chain_of;  // by node
  for (size_t index = 0; index < chains.size(); ++index) {
    for (const int node : chains[index]) chain_of[node] = index;
    const Node& reader = graph.nodes[chains[index][0]];
    if (!kernels[chains[index][0]].early_pass.take) continue;
    const auto writer = chain_of.find(graph.tensors[owners[reader.inputs[0]]].producer);
    if (writer == chain_of.end() || !kernels[chains[writer->second][0]].announces) continue;
    const auto is_ready = [&](TensorId id) {
      const auto made = chain_of.find(graph.tensors[owners[id]].producer);
      if (made == chain_of.end() || made->second < writer->second) return true;
      return made->second == writer->second && owners[id] == graph.nodes[made->first].outputs[0] &&
             graph.type(id) == graph.type(reader.inputs[0]);
    };
    if (std::ranges::all_of(reader.inputs, is_ready))
      passes.emplace(chains[writer->second][0], chains[index][0]);
  }
  return passes;
}

}  // namespace baton
