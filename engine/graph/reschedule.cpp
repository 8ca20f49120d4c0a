#include "baton/engine/graph/reschedule.h"

#include <algorithm>
#include <cmath>
#include <map>

namespace baton {
namespace {

/// The last position of each segment but the last: near equal shares of the kept bytes, where the least
/// passes on.
std::vector<int> choose_boundaries(const Graph& graph, int segments) {
  std::map<int, double> kept;
  std::map<int, double> changes;
  std::vector<int> last_reader(graph.tensors.size(), -1);
  for (const Node& node : graph.nodes) {
    if (node.pass != Pass::forward || node.lane != 0) continue;
    kept[node.position];
    for (const TensorId id : node.inputs) last_reader[id] = std::max(last_reader[id], node.position);
  }
  const std::vector<bool> is_kept = kept_tensors(graph);
  double total = 0;
  for (size_t id = 0; id < graph.tensors.size(); ++id) {
    const TensorInfo& tensor = graph.tensors[id];
    if (tensor.producer < 0 || tensor.ready != Pass::forward || tensor.lane != 0) continue;
    const auto bytes = static_cast<double>(tensor.type.bytes());
    const int made = graph.nodes[tensor.producer].position;
    kept[made] += is_kept[id] ? bytes : 0;
    total += is_kept[id] ? bytes : 0;
    changes[made] += bytes;
    changes[std::max(made, last_reader[id])] -= bytes;
  }
  std::map<int, std::pair<double, int>> best;  // by boundary: its cost and its position
  double before = 0;
  double passing = 0;
  for (const auto& [position, bytes] : kept) {
    before += bytes;
    passing += changes[position];
    const double share = total / segments;
    const auto boundary = static_cast<int>(std::lround(before / std::max(share, 1.0)));
    if (boundary <= 0 || boundary >= segments) continue;
    // Missing the share makes one of the two segments larger by that much.
    const std::pair choice{passing + std::abs(before - (boundary * share)), position};
    best[boundary] = best.contains(boundary) ? std::min(best[boundary], choice) : choice;
  }
  std::vector<int> boundaries;
  for (const auto& entry : best) boundaries.push_back(entry.second.second);
  return boundaries;
}

class Recomputer {
 public:
  Recomputer(const Graph& graph, const std::vector<int>& boundaries)
      : graph_(graph),
        result_{.lanes = graph.lanes},
        first_(graph.tensors.size(), -1),
        again_(first_),
        is_stored_(first_.size()) {
    const auto segment_of = [&](const Node& node) {
      return std::ranges::lower_bound(boundaries, node.position);
    };
    for (const Node& node : graph.nodes) {
      for (const TensorId id : node.inputs) {
        const int producer = graph.tensors[id].producer;
        if (node.pass == Pass::forward && producer >= 0 &&
            segment_of(graph.nodes[producer]) != segment_of(node))
          is_stored_[id] = true;
      }
    }
  }

  Graph run() {
    for (size_t id = 0; id < first_.size(); ++id) {
      if (graph_.tensors[id].role != Role::computed) first_[id] = result_.add_tensor(graph_.tensors[id]);
    }
    for (const Node& node : graph_.nodes) copy(node, node.pass, first_);
    result_.outputs = graph_.outputs;
    for (Output& output : result_.outputs) output.tensor = first_[output.tensor];
    return prune(result_);
  }

 private:
  void copy(const Node& node, Pass pass, std::vector<TensorId>& ids) {
    Node twin = node;
    twin.pass = pass;
    for (TensorId& input : twin.inputs) input = pass == Pass::backward ? for_backward(input) : first_[input];
    const Node& added = result_.add_node(std::move(twin));
    for (size_t i = 0; i < node.outputs.size(); ++i) ids[node.outputs[i]] = added.outputs[i];
  }

  TensorId for_backward(TensorId id) {
    const TensorInfo& tensor = graph_.tensors[id];
    if (tensor.producer < 0 || tensor.ready != Pass::forward || is_stored_[id]) return first_[id];
    if (again_[id] < 0) copy(graph_.nodes[tensor.producer], Pass::backward, again_);
    return again_[id];
  }

  const Graph& graph_;
  Graph result_;
  /// Each tensor's id in the result, and that of its second computation.
  std::vector<TensorId> first_;
  std::vector<TensorId> again_;
  std::vector<bool> is_stored_;
};

}  // namespace

std::vector<bool> kept_tensors(const Graph& graph) {
  std::vector<bool> is_kept(graph.tensors.size());
  for (const Node& node : graph.nodes) {
    if (node.pass != Pass::backward || node.lane != 0) continue;
    for (TensorId id : node.inputs) {
      while (graph.tensors[id].producer >= 0 && only_renames(graph, graph.nodes[graph.tensors[id].producer]))
        id = graph.nodes[graph.tensors[id].producer].inputs[0];
      is_kept[id] = graph.tensors[id].ready == Pass::forward && graph.tensors[id].lane == 0;
    }
  }
  return is_kept;
}

Graph defer_weight_gradients(Graph graph) {
  std::vector<bool> is_awaited(graph.tensors.size());
  bool sends_errors = false;
  for (const Output& output : graph.outputs) {
    is_awaited[output.tensor] =
        is_awaited[output.tensor] || graph.tensors[output.tensor].ready == Pass::backward;
    sends_errors |= is_awaited[output.tensor];
  }
  for (auto node = graph.nodes.rbegin(); sends_errors && node != graph.nodes.rend(); ++node) {
    if (node->pass != Pass::backward) continue;
    if (std::ranges::any_of(node->outputs, [&](TensorId id) { return is_awaited[id]; })) {
      for (const TensorId id : node->inputs) is_awaited[id] = true;
      continue;
    }
    node->pass = Pass::deferred;
    for (const TensorId id : node->outputs)
      graph.tensors[id].ready = std::max(graph.tensors[id].ready, Pass::deferred);
  }
  return graph;
}

Graph recompute_activations(const Graph& graph, int segments) {
  return Recomputer(graph, choose_boundaries(graph, segments)).run();
}

}  // namespace baton
