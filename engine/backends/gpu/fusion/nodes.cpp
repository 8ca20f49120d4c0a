#include "baton/engine/backends/gpu/fusion/nodes.h"

#include <algorithm>
#include "baton/engine/backends/gpu/fusion/formulas.h"
#include "baton/engine/backends/gpu/fusion/fusion.h"

namespace baton::gpu {
namespace {

bool is_one_of(const Node& node, std::initializer_list<std::string_view> names) {
  return std::ranges::count(names, node.primitive->name) > 0;
}

FusibleNodes::Kind kind_by_itself(const Graph& graph, const Node& node) {
  using Kind = FusibleNodes::Kind;
  // Each element of a Concat is computed for all of its parts.
  constexpr size_t kMostInputs = 49;
  if (!std::ranges::all_of(graph.types(node.inputs), fits_generated_kernel) ||
      !std::ranges::all_of(graph.types(node.outputs), fits_generated_kernel) ||
      node.inputs.size() > kMostInputs)
    return Kind::opaque;
  if (only_renames(graph, node) ||
      is_one_of(node, {"Transpose", "Expand", "Slice", "Shift", "FromBf16", "Widen"}))
    return Kind::view;
  if (!reducer_of(node).empty()) {
    const bool is_nothing =
        node.primitive != &kMoments && graph.type(node.inputs[0]) == graph.type(node.outputs[0]);
    return graph.type(node.inputs[0]).dtype != DType::f32 || is_nothing ? Kind::opaque : Kind::member;
  }
  if (node.primitive->name == "Concat") {
    constexpr int64_t kMostWastedWork = 1 << 23;
    const bool is_wasteful =
        node.inputs.size() > 4 &&
        graph.type(node.outputs[0]).elements() * std::ssize(node.inputs) > kMostWastedWork;
    return is_wasteful ? Kind::opaque : Kind::member;
  }
  return has_formula(node) || is_one_of(node, {"Gather", "OneHot", "Dropout", "Accumulate"}) ? Kind::member
                                                                                             : Kind::opaque;
}

/// How a result of one shape reads an operand that is broadcast to it.
Read broadcast_read(const Shape& operand, const Shape& shape) {
  const int64_t count = element_count(operand);
  if (count == element_count(shape)) return {};
  const Ints strides = broadcast_strides(operand, shape);
  int64_t row_length = 1;
  for (size_t axes = shape.size(); axes > 0 && strides[axes - 1] == 0; --axes) row_length *= shape[axes - 1];
  if (count * row_length != element_count(shape)) return {.kind = Read::Kind::repeated};
  return {.kind = Read::Kind::row, .row_length = row_length};
}

Read direct_read(const Graph& graph, const Node& node, size_t input) {
  const Shape& result = graph.type(node.outputs[0]).shape;
  if (only_renames(graph, node) || !reducer_of(node).empty()) return {};
  if (node.primitive == &kOneHot) return {.kind = Read::Kind::row, .row_length = result[1]};
  if (node.primitive->name == "Gather" || node.attributes.flag("repeats"))
    return {.kind = Read::Kind::repeated};
  if (is_one_of(node, {"Transpose", "Slice", "Shift", "Concat"})) return {.kind = Read::Kind::elsewhere};
  return broadcast_read(graph.type(node.inputs[input]).shape, result);
}

/// `outer` reads a view, which does `inner`.
Read composed(const Read& outer, const Read& inner) {
  if (outer.kind == Read::Kind::same) return inner;
  if (inner.kind == Read::Kind::same) return outer;
  const bool is_once = outer.kind == Read::Kind::elsewhere && inner.kind == Read::Kind::elsewhere;
  return {.kind = is_once ? Read::Kind::elsewhere : Read::Kind::repeated};
}

}  // namespace

std::string_view reducer_of(const Node& node) {
  static const std::map<std::string_view, std::string_view> kReducers = {
      {"ReduceSum", "Sum"}, {"ReduceMax", "Highest"}, {"ReduceMin", "Lowest"}, {"Moments", "Moments"}};
  const auto found = kReducers.find(node.primitive->name);
  return found == kReducers.end() ? std::string_view() : found->second;
}

FusibleNodes::FusibleNodes(const Graph& graph, bool takes_all_as_large)
    : graph_(graph),
      takes_all_as_large_(takes_all_as_large),
      kinds_(graph.nodes.size()),
      is_required_(graph.tensors.size()),
      reads_(graph.nodes.size()) {
  for (const Output& output : graph.outputs) is_required_[output.tensor] = true;
  for (size_t index = graph.nodes.size(); index-- > 0;) {
    const Node& node = graph.nodes[index];
    Kind& kind = kinds_[index] = kind_by_itself(graph, node);
    if (node.primitive == &kKeep || (leaves_lane(node) && kind == Kind::member)) {
      for (const TensorId id : node.outputs) is_required_[id] = true;
    }
    const bool is_wanted_whole = is_required_[node.outputs[0]];
    // A view that must be in memory has to be copied there, unless it only renames what is.
    if (kind == Kind::view && is_wanted_whole && !only_renames(graph, node)) kind = Kind::member;
    for (const TensorId id : node.inputs) {
      if (kind == Kind::opaque || (kind == Kind::view && is_wanted_whole) || local_producer(id, node) < 0)
        is_required_[id] = true;
    }
  }
  for (size_t index = 0; index < graph.nodes.size(); ++index) {
    if (kinds_[index] != Kind::member) continue;
    for (size_t input = 0; input < graph.nodes[index].inputs.size(); ++input)
      reads_[index].push_back(read_of(graph.nodes[index], input));
  }
}

int FusibleNodes::local_producer(TensorId id, const Node& reader) const {
  const int producer = graph_.tensors[id].producer;
  if (producer < 0) return -1;
  const Node& node = graph_.nodes[producer];
  return node.pass == reader.pass && node.lane == reader.lane ? producer : -1;
}

Read FusibleNodes::read_of(const Node& reader, size_t input) const {
  Read read = direct_read(graph_, reader, input);
  TensorId id = reader.inputs[input];
  for (int view = local_producer(id, reader); view >= 0 && kinds_[view] == Kind::view;
       view = local_producer(id, reader)) {
    read = composed(read, direct_read(graph_, graph_.nodes[view], 0));
    id = graph_.nodes[view].inputs[0];
  }
  read.tensor = id;
  return read;
}

Domain FusibleNodes::domain(int index) const {
  // A longer row is shared among blocks, unless there are enough rows to fill the device.
  constexpr int64_t kLongRow = 1 << 16;
  constexpr int64_t kManyRows = 32;
  const Node& node = graph_.nodes[index];
  if (reducer_of(node).empty()) return {Domain::Kind::map, {graph_.type(node.outputs[0]).elements(), 1, 1}};
  const Shape& shape = graph_.type(node.inputs[0]).shape;
  if (node.primitive == &kMoments) return {Domain::Kind::columns, middle_of(shape, 0, 1)};
  const Middle axes = middle_of(shape, node.attributes.integer("begin"), node.attributes.integer("end"));
  const bool is_by_rows = axes.inner == 1 && (axes.length <= kLongRow || axes.outer >= kManyRows);
  return {is_by_rows ? Domain::Kind::rows : Domain::Kind::columns, axes};
}

}  // namespace baton::gpu
