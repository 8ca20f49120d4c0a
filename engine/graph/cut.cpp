#include "baton/engine/graph/cut.h"

#include <algorithm>
#include <limits>
#include <numeric>

#include "baton/engine/graph/cut_name.h"
#include "baton/engine/graph/primitive.h"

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

/// A tensor with several readers has an error from each, and these are added up where it was made. Moves each
/// such addition to its terms, if `are_together` holds for their positions, so that only the sum crosses a
/// cut. Terms from two stages stay apart: one stage is never shown another's errors for the sake of a sum.
template <typename Together>
Graph with_errors_summed_at_source(Graph graph, const Together& are_together) {
  for (Node& node : graph.nodes) {
    if (node.primitive->name != "Add" || node.pass != Pass::backward || node.lane == kOncePerStep) continue;
    std::vector<int> sources;
    for (const TensorId id : node.inputs) {
      const TensorInfo& term = graph.tensors[id];
      if (term.producer >= 0 && term.type == graph.type(node.outputs[0]))
        sources.push_back(graph.nodes[term.producer].position);
    }
    if (sources.size() == 2 && are_together(sources[0], sources[1]))
      node.position = std::max(node.position, std::ranges::min(sources));
  }
  return graph;
}

int stage_of(const std::vector<int>& ends, int position) {
  return static_cast<int>(std::upper_bound(ends.begin(), ends.end() - 1, position) - ends.begin());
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
  int stage_at(int position) const { return stage_of(ends_, position); }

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
    if (graph_.nodes[tensor.producer].attributes.has(kSampleNormsMark))
      return {CutName::Kind::norms, std::to_string(id)};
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
  const Graph summed = with_errors_summed_at_source(
      graph, [&](int a, int b) { return stage_of(ends, a) == stage_of(ends, b); });
  return Cutter(summed, ends, owners).run();
}

std::vector<double> crossing_bytes(const Graph& whole, int positions,
                                   const std::function<double(const TensorInfo&)>& bytes_of) {
  // With one cut, a sum at its earlier term's position crosses just if both terms are beyond the cut.
  const Graph graph = with_errors_summed_at_source(whole, [](int, int) { return true; });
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
