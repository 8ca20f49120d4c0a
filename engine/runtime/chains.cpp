#include "baton/engine/runtime/chains.h"

#include <algorithm>
#include <ranges>
#include <set>

namespace baton {

namespace {

/// Makes chains of the nodes that are in none yet.
class ChainFinder {
 public:
  ChainFinder(const Graph& graph, const std::vector<Kernel>& kernels, const TensorReaders& readers)
      : graph_(graph), kernels_(kernels), readers_(readers), is_placed_(graph.nodes.size()) {}

  bool is_placed(int node) const { return is_placed_[node]; }

  Chain chain_from(int head) {
    Chain chain;
    for (std::optional<int> next = head; next; next = find_follower(chain))
      is_placed_[chain.emplace_back(*next)] = true;
    return chain;
  }

 private:
  /// Enough for a narrow tensor that is widened, normalised and activated.
  static constexpr int kMostPreparing = 3;

  // A reader of the latest result comes first, so that a run of nodes stays together and works in place.
  std::optional<int> find_follower(const Chain& chain) const {
    if (!kernels_[chain[0]].announces) return std::nullopt;
    for (const int preparing : {0, kMostPreparing}) {
      for (const int node : chain | std::views::reverse) {
        for (const int reader : readers_.of(graph_.nodes[node].outputs[0])) {
          if (const auto next = next_towards(reader, chain[0], preparing)) return next;
        }
      }
    }
    return std::nullopt;
  }

  /// The node, if it can follow now. If it could after a run of up to `preparing` others, the first of those.
  /// So an activation's gradient brings along the nodes that compute the activation again.
  std::optional<int> next_towards(int index, int head, int preparing) const {
    const Node& first = graph_.nodes[head];
    const Node& node = graph_.nodes[index];
    if (is_placed_[index] || !kernels_[index].run_range || node.pass != first.pass ||
        node.lane != first.lane ||
        graph_.type(node.outputs[0]).elements() != graph_.type(first.outputs[0]).elements())
      return std::nullopt;
    std::optional<int> next = index;
    for (const TensorId id : node.inputs) {
      const int producer = graph_.tensors[readers_.owner_of(id)].producer;
      if (producer < 0) continue;
      // Of a node that runs meanwhile, only the first result comes piece by piece.
      const bool is_first = readers_.owner_of(id) == graph_.nodes[producer].outputs[0];
      if (is_placed_[producer] && (producer != head || is_first)) continue;
      if (preparing == 0 || !is_first) return std::nullopt;
      next = next_towards(producer, head, preparing - 1);
      if (!next) return std::nullopt;
    }
    return next;
  }

  const Graph& graph_;
  const std::vector<Kernel>& kernels_;
  const TensorReaders& readers_;
  std::vector<bool> is_placed_;
};

}  // namespace

TensorReaders::TensorReaders(const Graph& graph, std::vector<TensorId> owners)
    : graph_(graph),
      owners_(std::move(owners)),
      nodes_(graph.tensors.size()),
      is_output_(graph.tensors.size()) {
  for (int index = 0; index < std::ssize(graph.nodes); ++index) {
    const Node& node = graph.nodes[index];
    const bool renames = owners_[node.outputs[0]] != node.outputs[0];
    for (const TensorId id : node.inputs) {
      if (!renames) nodes_[owners_[id]].push_back(index);
    }
  }
  for (const Output& output : graph.outputs) is_output_[owners_[output.tensor]] = true;
}

std::vector<ChainedNode> TensorReaders::describe(std::span<const int> run) const {
  std::vector<ChainedNode> all;
  for (const int index : run) {
    const Node& node = graph_.nodes[index];
    ChainedNode& own =
        all.emplace_back(ChainedNode{.request = request_of(graph_, node), .result = node.outputs[0]});
    for (const TensorId id : node.inputs) own.inputs.push_back(owners_[id]);
    if (is_output_[own.result]) own.last_reader = run.size();
    for (const int reader : nodes_[own.result])
      own.last_reader = std::max<size_t>(own.last_reader, std::ranges::find(run, reader) - run.begin());
  }
  return all;
}

std::vector<std::vector<Chain>> chain_nodes(const Graph& graph, const Tasks& tasks,
                                            const std::vector<Kernel>& kernels,
                                            const TensorReaders& readers) {
  ChainFinder finder(graph, kernels, readers);
  std::vector<std::vector<Chain>> chains;
  for (const Task& task : tasks.all()) {
    chains.emplace_back();
    for (const int head : task.nodes) {
      if (!finder.is_placed(head) && kernels[head].run) chains.back().push_back(finder.chain_from(head));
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

std::vector<TensorId> find_companions(const Graph& graph, const Chain& chain,
                                      const std::vector<int>& early_passes,
                                      const std::vector<TensorId>& owners) {
  const TensorId result = graph.nodes[chain[0]].outputs[0];
  std::vector<TensorId> companions;
  const auto add = [&](const std::vector<TensorId>& ids) {
    for (const TensorId id : ids) {
      const TensorType& type = graph.type(id);
      if (type.dtype == DType::f32 && type.elements() == graph.type(result).elements() &&
          owners[id] != owners[result] && std::ranges::count(companions, owners[id]) == 0)
        companions.push_back(owners[id]);
    }
  };
  for (const int follower : std::span(chain).subspan(1)) {
    add(graph.nodes[follower].inputs);
    add(graph.nodes[follower].outputs);
  }
  for (const int reader : early_passes) add(graph.nodes[reader].inputs);
  return companions;
}

double moved_bytes(const Graph& graph, const Chain& chain, const std::vector<TensorId>& owners) {
  size_t bytes = 0;
  std::set<TensorId> own;
  std::set<TensorId> written;
  for (const int node : chain) {
    for (const TensorId id : graph.nodes[node].inputs) {
      if (own.insert(before_renaming(graph, id)).second) bytes += graph.type(id).bytes();
    }
    own.insert(graph.nodes[node].outputs[0]);
    for (const TensorId id : graph.nodes[node].outputs) {
      if (written.insert(owners[id]).second) bytes += graph.type(id).bytes();
    }
  }
  return static_cast<double>(bytes);
}

}  // namespace baton
