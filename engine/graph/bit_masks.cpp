#include "baton/engine/graph/bit_masks.h"

#include <cmath>
#include <optional>

#include "baton/engine/graph/graph_copy.h"
#include "baton/engine/graph/primitive.h"

namespace baton {
namespace {

/// A node of the backward pass that gives either `passed` or 0, as an activation decides value by value.
struct Gate {
  TensorId deciding = 0;
  TensorId passed = 0;
  /// Whether the value passes where the mask is true.
  bool keeps = true;
};

bool is_zero(const TensorInfo& tensor) {
  return tensor.role == Role::constant && tensor.type.elements() == 1 && tensor.value.at(0) == 0 &&
         !std::signbit(tensor.value.at(0));
}

std::optional<Gate> gate_of(const Graph& graph, const Node& node) {
  const std::string_view name = node.primitive->name;
  const std::vector<TensorId>& in = node.inputs;
  Gate gate;
  if (name == "ReluGrad" || name == "ClipGrad") {
    gate = {.deciding = in[1], .passed = in[0]};
  } else if (name == "Where" && is_zero(graph.tensors[in[2]])) {
    gate = {.deciding = in[0], .passed = in[1]};
  } else if (name == "Where" && is_zero(graph.tensors[in[1]])) {
    gate = {.deciding = in[0], .passed = in[2], .keeps = false};
  } else {
    return std::nullopt;
  }
  const TensorInfo& deciding = graph.tensors[gate.deciding];
  const TensorType& result = graph.type(node.outputs[0]);
  const bool is_saved =
      node.pass == Pass::backward && deciding.ready == Pass::forward && deciding.producer >= 0;
  const bool is_unbroadcast = deciding.type.shape == result.shape && graph.type(gate.passed) == result;
  if (!is_saved || !is_unbroadcast || result.dtype != DType::f32) return std::nullopt;
  return gate;
}

/// By node: the gates whose activations nothing else keeps.
std::map<size_t, Gate> find_gates(const Graph& graph) {
  std::map<size_t, Gate> gates;
  std::set<TensorId> kept_anyway;
  for (size_t index = 0; index < graph.nodes.size(); ++index) {
    const Node& node = graph.nodes[index];
    if (node.pass <= Pass::forward) continue;
    const std::optional<Gate> gate = gate_of(graph, node);
    if (gate) gates[index] = *gate;
    for (const TensorId id : gate ? std::vector{gate->passed} : node.inputs)
      kept_anyway.insert(before_renaming(graph, id));
  }
  std::erase_if(gates, [&](const auto& entry) {
    return kept_anyway.contains(before_renaming(graph, entry.second.deciding));
  });
  return gates;
}

/// Adds the forward nodes that make the bits for `gate`, from a tensor that `producer` has just computed.
TensorId add_bits(GraphCopy& result, const Node& producer, const Node& gate, TensorId deciding) {
  const auto add = [&](std::string_view primitive, std::vector<TensorId> inputs) {
    return result
        .add({.primitive = &find_primitive(primitive),
              .inputs = std::move(inputs),
              .lane = producer.lane,
              .pass = producer.pass,
              .position = producer.position})
        .outputs[0];
  };
  TensorId mask = deciding;
  if (gate.primitive->name != "Where") {
    const bool is_clip = gate.primitive->name == "ClipGrad";
    mask = add("Less",
               {result.constant(Tensor::floats({}, {is_clip ? gate.attributes.real("low") : 0})), deciding});
    if (is_clip) {
      const TensorId high = result.constant(Tensor::floats({}, {gate.attributes.real("high")}));
      mask = add("Min", {mask, add("Less", {deciding, high})});
    }
  }
  return add("PackBits", {mask});
}

}  // namespace

Graph keep_masks_as_bits(const Graph& graph) {
  const std::map<size_t, Gate> gates = find_gates(graph);
  if (gates.empty()) return graph;
  std::multimap<size_t, size_t> gates_by_producer;
  for (const auto& [index, gate] : gates)
    gates_by_producer.emplace(graph.tensors[gate.deciding].producer, index);

  GraphCopy result(graph);
  std::map<size_t, TensorId> bits;  // by gate
  for (size_t index = 0; index < graph.nodes.size(); ++index) {
    const Node& node = graph.nodes[index];
    if (const auto gate = gates.find(index); gate != gates.end()) {
      Node masked = node;
      masked.primitive = &find_primitive("Masked");
      masked.attributes = {{"keeps", int64_t{gate->second.keeps}}};
      masked.inputs = {result[gate->second.passed], bits.at(index)};
      result.add_in_place_of(node, std::move(masked));
      continue;
    }
    result.copy(node);
    // At once, so that the activation can go as soon as the forward pass has used it.
    const auto [first, last] = gates_by_producer.equal_range(index);
    for (auto entry = first; entry != last; ++entry) {
      const size_t gate = entry->second;
      bits[gate] = add_bits(result, node, graph.nodes[gate], result[gates.at(gate).deciding]);
    }
  }
  return result.finish();
}

}  // namespace baton
