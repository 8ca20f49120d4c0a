#include "baton/engine/graph/precision.h"

#include <algorithm>
#include <map>

#include "baton/engine/graph/graph_copy.h"
#include "baton/engine/graph/primitive.h"

namespace baton {
namespace {

bool is_among(const Node& node, std::initializer_list<std::string_view> names) {
  return std::ranges::count(names, node.primitive->name) > 0;
}

/// How many of a node's first inputs are factors, and nothing else.
size_t factor_count(const Node& node) {
  if (is_among(node, {"MatMul", "Conv", "ConvInputGrad", "ConvWeightGrad"})) return 2;
  if (is_among(node, {"Attention"})) return 3;
  return is_among(node, {"AttentionGrad"}) ? 4 : 0;
}

/// How many of its first inputs it rounds, because its gradient needs them or their signs.
size_t rounded_input_count(const Node& node) {
  if (is_among(node, {"SwiGlu"})) return 2;
  return is_among(node, {"BatchNorm", "LayerNorm", "Relu", "Gelu", "GeluTanh", "Silu", "HardSwish"}) ? 1 : 0;
}

/// For each tensor, whether a product in bf16 of the forward pass follows from it.
std::vector<bool> hidden_tensors(const Graph& graph) {
  std::vector<bool> is_hidden(graph.tensors.size());
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    if (node->pass != Pass::forward || !(node->attributes.flag(kBf16) || is_hidden[node->outputs[0]]))
      continue;
    for (const TensorId id : node->inputs) is_hidden[id] = true;
  }
  return is_hidden;
}

/// Adds a node with one input, which runs with `beside`.
TensorId add_beside(GraphCopy& result, const Node& beside, std::string_view primitive, TensorId input) {
  return result
      .add({.primitive = &find_primitive(primitive),
            .inputs = {input},
            .lane = beside.lane,
            .pass = beside.pass,
            .position = beside.position})
      .outputs[0];
}

/// For each tensor, whether rounding it to bf16 would change nothing.
std::vector<bool> rounded_tensors(const Graph& graph) {
  std::vector<bool> is_rounded(graph.tensors.size());
  for (const Node& node : graph.nodes) {
    const bool only_picks = is_among(node, {"Reshape", "Transpose", "Slice", "Relu", "MaxPool"});
    is_rounded[node.outputs[0]] =
        is_among(node, {"RoundToBf16"}) || (only_picks && is_rounded[node.inputs[0]]);
  }
  return is_rounded;
}

/// The activations that keep_activations_as_bf16() narrows, before any renaming.
std::set<TensorId> narrowable_tensors(const Graph& graph) {
  // For fewer, the two conversions cost more than the memory is worth.
  constexpr int64_t kFewestElements = 1 << 12;
  const std::vector<bool> is_rounded = rounded_tensors(graph);
  std::map<TensorId, bool> may_narrow;
  for (const Node& node : graph.nodes) {
    if (node.pass <= Pass::forward || only_renames(graph, node)) continue;
    const size_t factors =
        is_among(node, {"RoundToBf16"}) ? 1 : node.attributes.flag(kBf16) * factor_count(node);
    for (size_t input = 0; input < node.inputs.size(); ++input) {
      const TensorId id = before_renaming(graph, node.inputs[input]);
      const TensorInfo& tensor = graph.tensors[id];
      if (tensor.ready != Pass::forward || tensor.producer < 0 ||
          graph.nodes[tensor.producer].outputs[0] != id || tensor.type.elements() < kFewestElements)
        continue;
      may_narrow.try_emplace(id, true).first->second &= is_rounded[id] || input < factors;
    }
  }
  // What leaves the stage under another name must stay whole.
  for (const Output& output : graph.outputs) {
    if (graph.tensors[output.tensor].ready > Pass::forward)
      may_narrow.erase(before_renaming(graph, output.tensor));
  }
  std::set<TensorId> ids;
  for (const auto& [id, may] : may_narrow) {
    if (may) ids.insert(id);
  }
  return ids;
}

/// The weight that is a node's second factor. Null if it has none, or a first factor that is no plain matrix.
const TensorInfo* weight_factor(const Graph& graph, const Node& node) {
  if (!is_among(node, {"MatMul", "HeadLoss", "HeadScores", "HeadTop", "HeadClasses"}) ||
      node.attributes.flag("transpose_a"))
    return nullptr;
  const TensorInfo& weight = graph.tensors[node.inputs[1]];
  return is_state(weight.role) && weight.type.shape.size() == 2 ? &weight : nullptr;
}

}  // namespace

Graph multiply_in_integers(Graph graph, const std::set<std::string>& quantized) {
  for (Node& node : graph.nodes) {
    const TensorInfo* weight = weight_factor(graph, node);
    if (weight == nullptr || !quantized.contains(weight->name)) continue;
    node.attributes.erase(kBf16);
    node.attributes.set(kInteger, int64_t{1});
  }
  return graph;
}

Graph multiply_row_by_row(Graph graph) {
  for (Node& node : graph.nodes) {
    if (is_among(node, {"MatMul"}) && weight_factor(graph, node) != nullptr &&
        graph.type(node.inputs[0]).shape[0] == 1)
      node.attributes.set(kRowByRow, int64_t{1});
  }
  return graph;
}

void set_precision(Node& node, Precision precision) {
  if (precision == Precision::bf16 &&
      (factor_count(node) > 0 || is_among(node, {"Recurrence", "RecurrenceGrad"})))
    node.attributes.set(kBf16, int64_t{1});
}

Graph round_saved_activations(Graph graph) {
  const std::vector<bool> is_hidden = hidden_tensors(graph);
  if (std::count(is_hidden.begin(), is_hidden.end(), true) == 0) return graph;
  GraphCopy result(graph);
  std::map<std::pair<TensorId, int>, TensorId>
      rounded;  // by the original, and the position of the operator and its gradient
  for (const Node& original : graph.nodes) {
    Node node = original;
    const size_t rounds =
        node.pass == Pass::forward && is_hidden[node.outputs[0]] ? rounded_input_count(node) : 0;
    for (size_t index = 0; index < node.inputs.size(); ++index) {
      TensorId& input = node.inputs[index];
      const std::pair key{input, node.position};
      if (index < rounds && graph.tensors[input].lane == node.lane && !rounded.contains(key))
        rounded[key] = add_beside(result, node, "RoundToBf16", result[input]);
      input = rounded.contains(key) ? rounded[key] : result[input];
    }
    result.add_in_place_of(original, std::move(node));
  }
  return result.finish();
}

Graph keep_activations_as_bf16(const Graph& graph) {
  const std::set<TensorId> chosen = narrowable_tensors(graph);
  if (chosen.empty()) return graph;
  GraphCopy result(graph);
  std::map<TensorId, TensorId> narrow;
  std::map<TensorId, TensorId> widened;
  // Renamings of the forward pass are repeated on the widened tensor.
  const auto widen = [&](const auto& self, const Node& reader, TensorId id) -> TensorId {
    if (widened.contains(id)) return widened[id];
    if (chosen.contains(id)) return widened[id] = add_beside(result, reader, "FromBf16", narrow.at(id));
    Node renaming = graph.nodes[graph.tensors[id].producer];
    renaming.inputs = {self(self, reader, renaming.inputs[0])};
    renaming.pass = reader.pass;
    return widened[id] = result.add(std::move(renaming)).outputs[0];
  };
  const auto reads_narrow = [&](const Node& reader, TensorId id) {
    return reader.pass > Pass::forward && graph.tensors[id].ready == Pass::forward &&
           chosen.contains(before_renaming(graph, id));
  };
  // A tensor that the forward pass rounds anyway is narrowed from that result, so that both make one chain.
  std::map<TensorId, TensorId> narrowed_from;
  for (const TensorId id : chosen) narrowed_from[id] = id;
  for (const Node& node : graph.nodes) {
    if (node.pass == Pass::forward && is_among(node, {"RoundToBf16"}) && chosen.contains(node.inputs[0]))
      narrowed_from[node.inputs[0]] = node.outputs[0];
  }
  for (const Node& original : graph.nodes) {
    if (is_among(original, {"RoundToBf16"}) && reads_narrow(original, original.inputs[0])) {
      // Narrowing has rounded it already.
      Node same = original;
      same.primitive = &find_primitive("StopGradient");
      same.inputs = {widen(widen, original, original.inputs[0])};
      result.add_in_place_of(original, std::move(same));
      continue;
    }
    Node node = original;
    for (TensorId& input : node.inputs)
      input = reads_narrow(node, input) ? widen(widen, original, input) : result[input];
    result.add_in_place_of(original, std::move(node));
    for (const TensorId id : {original.inputs[0], original.outputs[0]}) {
      if (chosen.contains(id) && narrowed_from.at(id) == original.outputs[0])
        narrow[id] = add_beside(result, original, "ToBf16", result[original.outputs[0]]);
    }
  }
  return result.finish();
}

}  // namespace baton
