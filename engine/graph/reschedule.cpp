#include "baton/engine/graph/reschedule.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "baton/engine/graph/graph_copy.h"
#include "baton/engine/graph/primitive.h"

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

/// For each tensor, whether it passes from one segment to another.
std::vector<bool> crossing_boundaries(const Graph& graph, const std::vector<int>& boundaries) {
  const auto segment_of = [&](const Node& node) {
    return std::ranges::lower_bound(boundaries, node.position);
  };
  std::vector<bool> crosses(graph.tensors.size());
  for (const Node& node : graph.nodes) {
    for (const TensorId id : node.inputs) {
      const int producer = graph.tensors[id].producer;
      if (node.pass == Pass::forward && producer >= 0 &&
          segment_of(graph.nodes[producer]) != segment_of(node))
        crosses[id] = true;
    }
  }
  return crosses;
}

/// Whether it costs little more than writing its output.
bool is_cheap(const Node& node) {
  static const std::set<std::string_view> cheap = {
      "Add",       "Sub",  "Mul",     "Div",  "Max",       "Min",       "Equal",      "Less",
      "Where",     "Cast", "Neg",     "Relu", "Clip",      "Gelu",      "GeluTanh",   "Silu",
      "HardSwish", "Erf",  "Sigmoid", "Tanh", "BatchNorm", "LayerNorm", "RoundToBf16"};
  return cheap.contains(node.primitive->name);
}

constexpr TensorId kNoSource = -1;

/// For each activation that follows by cheap nodes from a single tensor of its size: that tensor. A sum of
/// two has none, or else one residual block would be computed again from all those before it.
std::vector<TensorId> find_sources(const Graph& graph) {
  std::vector<TensorId> sources(graph.tensors.size(), kNoSource);
  for (const Node& node : graph.nodes) {
    if (node.pass != Pass::forward) continue;
    const TensorId output = node.outputs[0];
    if (only_renames(graph, node)) {
      sources[output] = sources[node.inputs[0]];
    } else if (is_cheap(node)) {
      std::set<TensorId> found;
      for (const TensorId id : node.inputs) {
        if (graph.tensors[id].lane == kOncePerStep ||
            graph.type(id).elements() < graph.type(output).elements())
          continue;
        found.insert(sources[id] == kNoSource ? before_renaming(graph, id) : sources[id]);
      }
      if (found.size() == 1) sources[output] = *found.begin();
    }
  }
  return sources;
}

class Recomputer {
 public:
  /// The backward pass computes all that is not stored again.
  Recomputer(const Graph& graph, std::vector<bool> is_stored)
      : graph_(graph), result_(graph), again_(graph.tensors.size(), -1), is_stored_(std::move(is_stored)) {}

  Graph run() {
    for (const Node& node : graph_.nodes) result_.add_in_place_of(node, twin_of(node, node.pass));
    return result_.finish();
  }

 private:
  Node twin_of(const Node& node, Pass pass) {
    Node twin = node;
    twin.pass = pass;
    for (TensorId& input : twin.inputs) input = pass == Pass::backward ? for_backward(input) : result_[input];
    // With the mean and the variance that it found the first time, it need not pass over its input twice.
    if (pass != node.pass && node.primitive->name == "BatchNorm" && is_stored_[node.outputs[1]] &&
        is_stored_[node.outputs[2]])
      twin.inputs.insert(twin.inputs.end(), {result_[node.outputs[1]], result_[node.outputs[2]]});
    return twin;
  }

  TensorId for_backward(TensorId id) {
    const TensorInfo& tensor = graph_.tensors[id];
    if (tensor.producer < 0 || tensor.ready != Pass::forward || is_stored_[id]) return result_[id];
    if (again_[id] < 0) {
      const Node& producer = graph_.nodes[tensor.producer];
      const Node& added = result_.add(twin_of(producer, Pass::backward));
      for (size_t i = 0; i < added.outputs.size(); ++i) again_[producer.outputs[i]] = added.outputs[i];
    }
    return again_[id];
  }

  const Graph& graph_;
  GraphCopy result_;
  /// By tensor: the id of its second computation in the result.
  std::vector<TensorId> again_;
  std::vector<bool> is_stored_;
};

}  // namespace

std::vector<bool> kept_tensors(const Graph& graph) {
  std::vector<bool> is_kept(graph.tensors.size());
  for (const Node& node : graph.nodes) {
    if (node.pass != Pass::backward || node.lane != 0) continue;
    for (const TensorId input : node.inputs) {
      const TensorId id = before_renaming(graph, input);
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

Graph finish_gradients_early(const Graph& graph) {
  BATON_CHECK(graph.micro_batches() == 1);
  GraphCopy result(graph);
  // By tensor of the last pass: its twin within the lane. The original stays for whatever else reads it.
  std::map<TensorId, TensorId> early;
  for (const Node& node : graph.nodes) {
    result.copy(node);
    Node twin = node;
    twin.lane = 0;
    twin.pass = Pass::backward;
    for (TensorId& input : twin.inputs) {
      input = early.contains(input) ? early[input] : result[input];
      twin.pass = std::max(twin.pass, result.graph().tensors[input].ready);
    }
    const bool reads_twin = std::ranges::any_of(node.inputs, [&](TensorId id) { return early.contains(id); });
    if (leaves_lane(node)) {
      twin.primitive = &find_primitive("Reshape");
      twin.attributes = {{"shape", graph.type(node.outputs[0]).shape}};
    } else if (!reads_twin || twin.pass == Pass::finish) {
      continue;
    }
    const Node& added = result.add(std::move(twin));
    for (size_t i = 0; i < added.outputs.size(); ++i) early[node.outputs[i]] = added.outputs[i];
  }
  std::vector<Output> outputs = graph.outputs;
  for (Output& output : outputs) {
    const bool is_early = output.is_gradient() && early.contains(output.tensor);
    output.tensor = is_early ? early[output.tensor] : result[output.tensor];
  }
  return result.finish(std::move(outputs));
}

Graph recompute_activations(const Graph& graph, int segments) {
  return Recomputer(graph, crossing_boundaries(graph, choose_boundaries(graph, segments))).run();
}

Graph recompute_cheap_activations(const Graph& graph) {
  std::set<TensorId> kept;
  for (const Node& node : graph.nodes) {
    if (node.pass != Pass::backward) continue;
    for (const TensorId id : node.inputs) kept.insert(before_renaming(graph, id));
  }
  const std::vector<TensorId> sources = find_sources(graph);
  std::map<TensorId, size_t> derived_bytes;
  for (const TensorId id : kept) {
    if (sources[id] != kNoSource) derived_bytes[sources[id]] += graph.type(id).bytes();
  }
  // A source that the backward pass does not read itself has to be kept in their place.
  std::erase_if(derived_bytes, [&](const auto& entry) {
    return !kept.contains(entry.first) && entry.second <= graph.type(entry.first).bytes();
  });
  std::vector<bool> is_stored;
  for (const TensorId source : sources) is_stored.push_back(!derived_bytes.contains(source));
  // The gradient of a gate reads both of its inputs, so they are there anyway.
  for (const Node& node : graph.nodes) {
    const auto is_at_hand = [&](TensorId id) { return kept.contains(before_renaming(graph, id)); };
    const bool is_gate = node.primitive->name == "SwiGlu" && std::ranges::all_of(node.inputs, is_at_hand);
    if (is_gate || (only_renames(graph, node) && !is_stored[node.inputs[0]]))
      is_stored[node.outputs[0]] = false;
  }
  if (std::ranges::all_of(is_stored, std::identity{})) return graph;
  return Recomputer(graph, std::move(is_stored)).run();
}

}  // namespace baton
