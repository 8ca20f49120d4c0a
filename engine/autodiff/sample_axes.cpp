#include "baton/engine/autodiff/sample_axes.h"

#include <algorithm>
#include <optional>

#include "baton/engine/graph/primitive.h"
#include "baton/engine/primitives/families.h"

namespace baton {
namespace {

// In place of a stride.
constexpr int64_t kSummedOverSamples = -1;
constexpr int64_t kUnknownSamples = -2;

bool is_any_of(const Node& node, std::initializer_list<std::string_view> names) {
  return std::ranges::count(names, node.primitive->name) > 0;
}

bool is_within_range(const Node& node, int64_t axis) {
  return axis >= node.attributes.integer("begin") && axis < node.attributes.integer("end");
}

std::optional<int64_t> axis_after_product(const Node& node, size_t input, int64_t axis, int64_t rank) {
  if (axis < rank - 2) return axis;
  const bool is_transposed = node.attributes.flag(input == 0 ? "transpose_a" : "transpose_b");
  const bool is_rows = (axis == rank - 2) != is_transposed;
  if (is_rows != (input == 0)) return std::nullopt;
  return is_rows ? rank - 2 : rank - 1;
}

std::optional<int64_t> axis_after_gather(const Graph& graph, const Node& node, size_t input, int64_t axis) {
  const int64_t picked = node.attributes.integer("axis");
  if (input == 1) return picked + axis;
  if (axis == picked) return std::nullopt;
  return axis < picked ? axis : axis + std::ssize(graph.type(node.inputs[1]).shape) - 1;
}

/// The output's axis that an input's becomes, if the node treats each place along that by itself.
std::optional<int64_t> axis_after(const Graph& graph, const Node& node, size_t input, int64_t axis) {
  const int64_t rank = std::ssize(graph.type(node.inputs[input]).shape);
  const auto only_if = [&](bool holds) { return holds ? std::optional(axis) : std::nullopt; };
  if (is_elementwise(*node.primitive) || is_any_of(node, {"Expand", "StopGradient"}))
    return axis + std::ssize(graph.type(node.outputs[0]).shape) - rank;
  if (is_any_of(node, {"Transpose"})) {
    const Ints& order = node.attributes.ints("order");
    return std::ranges::find(order, axis) - order.begin();
  }
  if (is_any_of(node, {"Slice", "Unslice"})) return only_if(node.attributes.ints("steps").at(axis) == 1);
  if (is_any_of(node, {"Concat"})) return only_if(axis != node.attributes.integer("axis"));
  if (is_any_of(node,
                {"ReduceSum", "ReduceMax", "ReduceMin", "ReduceProd", "SumOfProducts", "ArgMax", "CumSum"}))
    return only_if(!is_within_range(node, axis));
  if (is_any_of(node, {"Softmax", "LogSoftmax", "Standardize", "ArgSort"})) return only_if(axis < rank - 1);
  if (is_any_of(node, {"Rotary"}) && axis < rank - 1)
    return axis + std::ssize(graph.type(node.outputs[0]).shape) - rank;
  if (is_any_of(node, {"MatMul"})) return axis_after_product(node, input, axis, rank);
  if (is_any_of(node, {"Gather"})) return axis_after_gather(graph, node, input, axis);
  if (is_any_of(node, {"Conv", "ConvInputGrad", "MaxPool", "AveragePool", "LayerNorm"}))
    return only_if(input == 0 && axis == 0);
  if (is_any_of(node, {"HeadLoss", "HeadTop", "HeadClasses"})) return only_if(input != 1 && axis == 0);
  return only_if(is_any_of(node, {"Attention", "CrossEntropy"}) && axis == 0);
}

}  // namespace

SampleAxes::SampleAxes(const Graph& graph, const std::vector<int>& nodes, RefuseNode refuse)
    : graph_(graph), refuse_(std::move(refuse)), strides_(graph.tensors.size()) {
  for (TensorId id = 0; id < std::ssize(strides_); ++id) {
    const TensorInfo& tensor = graph.tensors[id];
    if (tensor.role != Role::input) continue;
    const bool has_rows = !tensor.type.shape.empty() && tensor.type.shape[0] % samples_of(id) == 0;
    strides_[id] = has_rows ? tensor.type.elements() / samples_of(id) : kUnknownSamples;
  }
  for (const int index : nodes) {
    const Node& node = graph.nodes[index];
    const int64_t stride = strides_[node.outputs[0]] = follow(node);
    const TensorType& first = graph.type(node.outputs[0]);
    for (const TensorId id : std::span(node.outputs).subspan(1)) {
      const TensorType& own = graph.type(id);
      const bool has_same_rows = stride > 0 && stride * samples_of(id) == first.elements() &&
                                 !own.shape.empty() && own.shape[0] == first.shape.at(0);
      if (stride != 0) strides_[id] = has_same_rows ? own.elements() / samples_of(id) : kUnknownSamples;
    }
  }
}

bool SampleAxes::is_summed(TensorId id) const {
  return strides_[id] == kSummedOverSamples || (is_by_sample(id) && samples_of(id) == 1);
}

Error SampleAxes::mixes(const Node& node) const {
  return refuse_(
      node, fmt::format("may let the samples of a batch affect each other, in its {}", node.primitive->name));
}

SampleAxes::Place SampleAxes::place(TensorId id, const Node& reader) const {
  const Shape& shape = graph_.type(id).shape;
  const Ints steps = strides_of(shape);
  for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    if (strides_[id] % steps[axis] == 0 && steps[axis] * shape[axis] % (strides_[id] * samples_of(id)) == 0)
      return {axis, strides_[id] / steps[axis]};
  }
  throw mixes(reader);
}

int64_t SampleAxes::follow_input(const Node& node, size_t input) const {
  const TensorId id = node.inputs[input];
  if (strides_[id] == kUnknownSamples) throw mixes(node);
  if (is_any_of(node, {"Reshape"})) return strides_[id];
  if (strides_[id] == kSummedOverSamples) {
    const auto is_data = [&](TensorId other) { return strides_[other] != 0; };
    const bool is_scaled = (is_any_of(node, {"Mul"}) || (is_any_of(node, {"Div"}) && input == 0)) &&
                           std::ranges::count_if(node.inputs, is_data) == 1;
    if (is_scaled || is_any_of(node, {"Add", "Sub", "Neg", "Transpose", "ReduceSum"}))
      return kSummedOverSamples;
    throw mixes(node);
  }
  const Place from = place(id, node);
  if (is_any_of(node, {"ReduceSum", "SumOfProducts"}) && is_within_range(node, from.axis))
    return kSummedOverSamples;
  const std::optional<int64_t> axis = axis_after(graph_, node, input, from.axis);
  const Shape& shape = graph_.type(node.outputs[0]).shape;
  if (!axis || shape.at(*axis) != graph_.type(id).shape[from.axis]) throw mixes(node);
  return from.inner * strides_of(shape)[*axis];
}

int64_t SampleAxes::follow(const Node& node) const {
  if (is_any_of(node, {"BatchNorm"}))
    throw refuse_(node, "normalises over the batch, so that each sample changes the others' gradients")
        .hint("use layer_norm or group_norm in its place, or freeze it");
  int64_t found = 0;
  for (size_t input = 0; input < node.inputs.size(); ++input) {
    if (strides_[node.inputs[input]] == 0) continue;
    // One sample has no other to affect.
    if (samples_of(node.outputs[0]) == 1)
      return std::max<int64_t>(1, graph_.type(node.outputs[0]).elements());
    const int64_t own = follow_input(node, input);
    if (found != 0 && own != found) throw mixes(node);
    found = own;
  }
  return found;
}

}  // namespace baton
