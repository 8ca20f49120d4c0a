#include "baton/engine/graph/cut.h"

#include <algorithm>
#include <limits>
#include <numeric>

#include "baton/engine/graph/cut_name.h"

namespace baton {
namespace {

bool has_one_home(Role role) {
  return role == Role::computed || role == Role::parameter || role == Role::statistic;
}

/// The position where each tensor is made or, if nothing makes it, first read.
std::vector<int> home_positions(const Graph& graph) {
  std::vector<int> homes(graph.tensors.size(), std::numeric_limits<int>::max());
  for (const Node& node : graph.nodes) {
    for (const TensorId id : node.outputs) homes[id] = node.position;
    for (const TensorId id : node.inputs) {
      if (graph.tensors[id].role != Role::computed) homes[id] = std::min(homes[id], node.position);
    }
  }
  return homes;
}

/// Whether each tensor depends on a weight.
std::vector<bool> learned_tensors(const Graph& graph) {
  std::vector<bool> is_learned(graph.tensors.size());
  for (size_t id = 0; id < is_learned.size(); ++id) is_learned[id] = is_state(graph.tensors[id].role);
  for (const Node& node : graph.nodes) {
    for (const TensorId output : node.outputs)
      is_learned[output] = std::ranges::any_of(node.inputs, [&](TensorId id) { return is_learned[id]; });
  }
  return is_learned;
}

class Cutter {
 public:
  Cutter(const Graph& graph, const std::vector<int>& ends, Owners& owners)
      : graph_(graph),
        ends_(ends),
        owners_(owners),
        homes_(home_positions(graph)),
        is_learned_(learned_tensors(graph)),
        stages_(ends.size(), Graph{.lanes = graph.lanes}),
        local_(ends.size(), std::vector<TensorId>(graph.tensors.size(), -1)) {}

  std::vector<Graph> run() {
    for (const Node& node : graph_.nodes) {
      const int stage = stage_at(node.position);
      Node copy = node;
      for (TensorId& input : copy.inputs) input = fetch(input, stage);
      const Node& added = stages_[stage].add_node(std::move(copy));
      for (size_t i = 0; i < node.outputs.size(); ++i) local_[stage][node.outputs[i]] = added.outputs[i];
    }
    for (Output output : graph_.outputs) {
      const int stage =
          output.updates_state() ? owner(output.name, home(output.tensor)) : home(output.tensor);
      output.tensor = fetch(output.tensor, stage);
      stages_[stage].outputs.push_back(std::move(output));
    }
    return std::move(stages_);
  }

 private:
  int stage_at(int position) const {
    return static_cast<int>(std::upper_bound(ends_.begin(), ends_.end() - 1, position) - ends_.begin());
  }

  int owner(const std::string& name, int first_reader) {
    return owners_.try_emplace(name, first_reader).first->second;
  }

  int home(TensorId id) {
    const TensorInfo& tensor = graph_.tensors[id];
    const int stage = stage_at(homes_[id]);
    return tensor.role == Role::parameter || tensor.role == Role::statistic ? owner(tensor.name, stage)
                                                                            : stage;
  }

  CutName name_across_cut(TensorId id) const {
    const TensorInfo& tensor = graph_.tensors[id];
    if (tensor.role != Role::computed) return {CutName::Kind::value, tensor.name};
    const bool flows_back = tensor.ready >= Pass::backward;
    if (tensor.lane == kOncePerStep)
      return {flows_back ? CutName::Kind::gradient : CutName::Kind::weights, std::to_string(id)};
    if (flows_back) return {CutName::Kind::error, std::to_string(id)};
    return {is_learned_[id] ? CutName::Kind::activation : CutName::Kind::derived, std::to_string(id)};
  }

  /// The tensor's id within `stage`, after arranging for it to get there.
  TensorId fetch(TensorId id, int stage) {
    if (local_[stage][id] >= 0) return local_[stage][id];
    TensorInfo tensor = graph_.tensors[id];
    if (const int source = home(id); has_one_home(tensor.role) && source != stage) {
      tensor.name = name_across_cut(id).text();
      const TensorId sent = fetch(id, source);
      stages_[source].outputs.push_back({OutputKind::send, tensor.name, sent, stage});
      tensor.role = Role::input;
      tensor.producer = -1;
    }
    return local_[stage][id] = stages_[stage].add_tensor(std::move(tensor));
  }

  const Graph& graph_;
  const std::vector<int>& ends_;
  Owners& owners_;
  std::vector<int> homes_;
  std::vector<bool> is_learned_;
  std::vector<Graph> stages_;
  std::vector<std::vector<TensorId>> local_;
};

}  // namespace

std::vector<Graph> cut_graph(const Graph& graph, const std::vector<int>& ends, Owners& owners) {
  BATON_CHECK(!ends.empty() && std::ranges::is_sorted(ends));
  return Cutter(graph, ends, owners).run();
}

std::vector<double> crossing_bytes(const Graph& graph, int positions,
                                   const std::function<double(const TensorInfo&)>& bytes_of) {
  std::vector<int> first = home_positions(graph);
  std::vector<int> last = first;
  for (const Node& node : graph.nodes) {
    for (const TensorId id : node.inputs) {
      first[id] = std::min(first[id], node.position);
      last[id] = std::max(last[id], node.position);
    }
  }
  std::vector<double> bytes(positions + 1);
  for (size_t id = 0; id < graph.tensors.size(); ++id) {
    const TensorInfo& tensor = graph.tensors[id];
    if (!has_one_home(tensor.role)) continue;
    const double size = bytes_of(tensor) * graph.repeats(tensor.lane);
    bytes[std::min(first[id], positions)] += size;
    bytes[std::min(last[id], positions)] -= size;
  }
  std::partial_sum(bytes.begin(), bytes.end(), bytes.begin());
  bytes.pop_back();
  return bytes;
}

}  // namespace baton
