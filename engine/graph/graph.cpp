#include "baton/engine/graph/graph.h"

#include <algorithm>

#include "baton/engine/graph/primitive.h"

namespace baton {

std::vector<Lane> split_batch(int64_t samples, int64_t micro_batches) {
  BATON_CHECK(samples > 0 && micro_batches > 0);
  const int64_t size = samples / micro_batches;
  const int64_t larger = samples % micro_batches;
  std::vector<Lane> lanes;
  if (larger > 0) lanes.push_back({size + 1, static_cast<int>(larger)});
  if (size > 0) lanes.push_back({size, static_cast<int>(micro_batches - larger)});
  return lanes;
}

MicroBatch locate_micro_batch(const std::vector<Lane>& lanes, int micro_batch) {
  MicroBatch found{.lane = 0, .index_in_lane = micro_batch};
  while (found.index_in_lane >= lanes.at(found.lane).micro_batches) {
    const Lane& passed = lanes[found.lane++];
    found.index_in_lane -= passed.micro_batches;
    found.first_sample += passed.micro_batches * passed.samples;
  }
  found.turn = found.index_in_lane;
  found.samples = lanes[found.lane].samples;
  found.first_sample += found.index_in_lane * found.samples;
  return found;
}

void Signature::require_floats() const {
  for (const TensorType& input : inputs) {
    if (input.dtype != DType::f32)
      throw error(Code::unsupported, "needs float32, but gets {}", to_string(input));
  }
}

TensorId Graph::add_tensor(TensorInfo tensor) {
  element_count(tensor.type.shape);
  BATON_CHECK(tensor.lane >= kOncePerStep && tensor.lane < std::ssize(lanes));
  BATON_CHECK(tensor.role != Role::constant ||
              (tensor.value.defined() && tensor.value.type() == tensor.type));
  tensors.push_back(std::move(tensor));
  return static_cast<TensorId>(tensors.size() - 1);
}

const Node& Graph::add_node(Node node) {
  const Primitive& primitive = *node.primitive;
  BATON_CHECK(node.inputs.size() >= primitive.min_inputs && node.inputs.size() <= primitive.max_inputs);
  BATON_CHECK((node.lane == kOncePerStep) == (node.pass == Pass::prepare || node.pass == Pass::finish));
  for (const TensorId input : node.inputs) {
    const TensorInfo& tensor = tensors.at(input);
    BATON_CHECK(tensor.ready <= node.pass && (tensor.lane == kOncePerStep || tensor.lane == node.lane));
  }
  node.outputs.clear();
  for (TensorType& type : primitive.infer({types(node.inputs), node.attributes})) {
    node.outputs.push_back(add_tensor({.type = std::move(type),
                                       .lane = leaves_lane(node) ? kOncePerStep : node.lane,
                                       .ready = leaves_lane(node) ? Pass::finish : node.pass,
                                       .producer = static_cast<int>(nodes.size())}));
  }
  return nodes.emplace_back(std::move(node));
}

std::vector<TensorType> Graph::types(const std::vector<TensorId>& ids) const {
  std::vector<TensorType> result;
  result.reserve(ids.size());
  for (const TensorId id : ids) result.push_back(type(id));
  return result;
}

int Graph::micro_batches() const {
  int count = 0;
  for (const Lane& lane : lanes) count += lane.micro_batches;
  return count;
}

int64_t Graph::samples() const {
  int64_t count = 0;
  for (const Lane& lane : lanes) count += lane.micro_batches * lane.samples;
  return count;
}

std::set<std::string> state_names(const Graph& graph) {
  std::set<std::string> names;
  for (const TensorInfo& tensor : graph.tensors) {
    if (is_state(tensor.role)) names.insert(tensor.name);
  }
  for (const Output& output : graph.outputs) {
    if (output.updates_state()) names.insert(output.name);
  }
  return names;
}

Graph prune(const Graph& graph) {
  std::vector<bool> needed(graph.tensors.size());
  const auto is_needed = [&](const Node& node) {
    return std::ranges::any_of(node.outputs, [&](TensorId id) { return needed[id]; });
  };
  for (const Output& output : graph.outputs) needed[output.tensor] = true;
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    if (!is_needed(*node)) continue;
    for (const TensorId input : node->inputs) needed[input] = true;
  }

  Graph result{.lanes = graph.lanes};
  std::vector<TensorId> renamed(graph.tensors.size(), -1);
  for (size_t id = 0; id < graph.tensors.size(); ++id) {
    if (needed[id] && graph.tensors[id].role != Role::computed)
      renamed[id] = result.add_tensor(graph.tensors[id]);
  }
  for (const Node& node : graph.nodes) {
    if (!is_needed(node)) continue;
    Node copy = node;
    for (TensorId& input : copy.inputs) input = renamed[input];
    const Node& added = result.add_node(std::move(copy));
    for (size_t i = 0; i < node.outputs.size(); ++i) renamed[node.outputs[i]] = added.outputs[i];
  }
  result.outputs = graph.outputs;
  for (Output& output : result.outputs) output.tensor = renamed[output.tensor];
  return result;
}

bool leaves_lane(const Node& node) {
  return node.primitive->name == "Accumulate" || node.primitive->name == "Collect";
}

bool only_renames(const Graph& graph, const Node& node) {
  const std::string_view name = node.primitive->name;
  if (leaves_lane(node)) return graph.micro_batches() == 1;
  if (name != "Transpose") return name == "Reshape" || name == "StopGradient";
  Ints order = node.attributes.ints("order");
  std::erase_if(order, [&](int64_t axis) { return graph.type(node.inputs[0]).shape[axis] == 1; });
  return std::ranges::is_sorted(order);
}

TensorId before_renaming(const Graph& graph, TensorId id) {
  while (graph.tensors[id].producer >= 0 && only_renames(graph, graph.nodes[graph.tensors[id].producer]))
    id = graph.nodes[graph.tensors[id].producer].inputs[0];
  return id;
}

double operation_count(const Graph& graph, const Node& node) {
  const TensorType& output = graph.type(node.outputs[0]);
  double count = 0;
  if (node.primitive->cost != nullptr) {
    count = node.primitive->cost({graph.types(node.inputs), node.attributes}, output);
  } else {
    count = static_cast<double>(output.elements());
    for (const TensorId input : node.inputs) count += static_cast<double>(graph.type(input).elements());
  }
  return count * graph.repeats(node.lane);
}

}  // namespace baton
