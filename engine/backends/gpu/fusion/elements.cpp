#include "baton/engine/backends/gpu/fusion/elements.h"

#include <fmt/ranges.h>
#include <algorithm>
#include <numeric>
#include "baton/engine/backends/gpu/fusion/formulas.h"
#include "baton/engine/backends/gpu/fusion/literals.h"
#include "baton/engine/formats/narrow_floats.h"

namespace baton::gpu {
namespace {

/// The item's place in the list, to which it is added if it is new.
template <typename T>
size_t place_in(std::vector<T>& list, const T& item) {
  const size_t place = std::ranges::find(list, item) - list.begin();
  if (place == list.size()) list.push_back(item);
  return place;
}

}  // namespace

Elements::Elements(const FusibleNodes& nodes, const Grouping& grouping, const Group& group, CodeWriter& code,
                   int lanes)
    : nodes_(nodes), graph_(nodes.graph()), grouping_(grouping), group_(group), code_(code), lanes_(lanes) {}

std::string Elements::input_name(TensorId id) {
  return fmt::format("in{}", place_in(parameters_.inputs, id));
}
std::string Elements::output_name(TensorId id) {
  return fmt::format("out{}", place_in(parameters_.outputs, id));
}

std::string Elements::value(TensorId id, const Index& index) {
  if (const auto found = fixed_.find(id); found != fixed_.end())
    return found->second.at(found->second.size() == 1 ? 0 : index.offset);
  const TensorInfo& tensor = graph_.tensors[id];
  if (tensor.role == Role::constant && tensor.type.elements() == 1 && !is_narrow(tensor.type.dtype))
    return code_.let(literal(tensor.value));
  const std::string key = fmt::format("#{} {} {}", id, index.base, index.offset);
  if (const std::string* known = code_.find(key)) return *known;
  std::string name =
      code_.let(is_in_memory(id) ? loaded(id, index) : computed(graph_.nodes[tensor.producer], index));
  code_.remember(key, name);
  return name;
}

bool Elements::is_in_memory(TensorId id) const {
  const int producer = nodes_.local_producer(id, graph_.nodes[group_.members[0]]);
  return producer < 0 || nodes_.kind(producer) == FusibleNodes::Kind::opaque ||
         (grouping_.is_stored[id] && !grouping_.is_recomputed[id] &&
          !std::ranges::binary_search(group_.members, producer));
}

std::string Elements::term(TensorId id, const Index& index) {
  if (fixed_.contains(id) || is_in_memory(id)) return value(id, index);
  const Node& node = graph_.nodes[graph_.tensors[id].producer];
  if (only_renames(graph_, node)) return term(node.inputs[0], index);
  if (node.primitive->name != "Mul" || grouping_.is_stored[id]) return value(id, index);
  return fmt::format("{}", fmt::join(operands_of(node, index), ", "));
}

// The tensor's size must divide too, because a loop's body reads tensors that lie end to end.
int64_t Elements::widest_load(TensorId id) const {
  const TensorType& type = graph_.type(id);
  return std::gcd(std::min<int64_t>(lanes_, 16 / static_cast<int64_t>(size_of(type.dtype))), type.elements());
}

std::optional<std::string> Elements::loaded_or_zero(TensorId id, const GuardedIndex& there) {
  if (fixed_.contains(id) || graph_.tensors[id].role == Role::constant) return std::nullopt;
  if (!is_in_memory(id)) {
    const Node& node = graph_.nodes[graph_.tensors[id].producer];
    if (only_renames(graph_, node)) return loaded_or_zero(node.inputs[0], there);
    const auto narrow =
        node.primitive->name == "FromBf16" ? loaded_or_zero(node.inputs[0], there) : std::nullopt;
    return narrow ? std::optional(fmt::format("from_bf16({})", *narrow)) : std::nullopt;
  }
  const int64_t count = std::gcd(widest_load(id), there.index.alignment);
  const int64_t lane = there.index.offset % count;
  const std::string pack =
      code_.let(fmt::format("load_if<{}>({}, {} + ({}) + {})", count, there.exists, input_name(id),
                            there.anchor, there.jump + there.index.offset - lane));
  return fmt::format("{}.at[{}]", pack, lane);
}

std::string Elements::loaded(TensorId id, const Index& index) {
  const Index near = code_.within(index, widest_load(id));
  if (near.alignment == 1) return fmt::format("{}[{}]", input_name(id), near.base);
  const std::string pack =
      code_.let(fmt::format("load<{}>({} + {})", near.alignment, input_name(id), near.base));
  return fmt::format("{}.at[{}]", pack, near.offset);
}

std::string Elements::computed(const Node& node, const Index& index) {
  const std::string_view name = node.primitive->name;
  const Shape& shape = graph_.type(node.outputs[0]).shape;
  if (only_renames(graph_, node)) return value(node.inputs[0], index);
  if (name == "Transpose" || name == "Expand" || name == "Slice") {
    const Strided view =
        strided_view({name, node.attributes, graph_.types(node.inputs), graph_.types(node.outputs)});
    return value(node.inputs[0], code_.strided(index, shape, view));
  }
  if (name == "FromBf16") return fmt::format("from_bf16({})", value(node.inputs[0], index));
  if (name == "Widen") return widened_weight(node, index);
  if (name == "Shift") return shifted(node, index);
  if (name == "Concat") return joined(node, index);
  if (name == "Gather") return gathered(node, index);
  if (name == "OneHot") return one_hot(node, index);
  if (name == "Dropout") return dropped_out(node, index);
  return formula_of(graph_, node, operands_of(node, index));
}

Names Elements::operands_of(const Node& node, const Index& index) {
  const Shape& shape = graph_.type(node.outputs[0]).shape;
  Names operands;
  for (const TensorId id : node.inputs)
    operands.push_back(
        value(id, code_.strided(index, shape, {broadcast_strides(graph_.type(id).shape, shape)})));
  return operands;
}

std::string Elements::widened_weight(const Node& node, const Index& index) {
  const DType stored = graph_.type(node.inputs[0]).dtype;
  if (stored == DType::f16) return fmt::format("from_fp16({})", value(node.inputs[0], index));
  const Index near = code_.within(index, kQuantizedBlock);
  const std::string block =
      code_.let(fmt::format("{} + std::uint64_t({}) * {}", input_name(node.inputs[0]),
                            code_.quotient(near.base, kQuantizedBlock), info_of(stored).block_bytes));
  return fmt::format("from_{}({}, {} + {}U)", to_string(stored), block,
                     code_.remainder(near.base, kQuantizedBlock), near.offset);
}

std::string Elements::shifted(const Node& node, const Index& index) {
  const TensorType& source = graph_.type(node.inputs[0]);
  std::vector<ShiftedAxis> axes;
  for (size_t axis = 0; axis < source.shape.size(); ++axis) {
    axes.push_back({.size = graph_.type(node.outputs[0]).shape[axis],
                    .source_size = source.shape[axis],
                    .multiply = node.attributes.ints("multiply")[axis],
                    .shift = node.attributes.ints("shift")[axis],
                    .divide = node.attributes.ints("divide")[axis]});
  }
  if (axes.empty()) return value(node.inputs[0], index);
  const GuardedIndex there = code_.shifted(index, axes);
  if (node.attributes.real("fill") == 0) {
    if (std::optional<std::string> found = loaded_or_zero(node.inputs[0], there)) return *found;
  }
  const std::string fill =
      code_.let(literal(Tensor::floats({}, {node.attributes.real("fill")}).cast(source.dtype)));
  return fmt::format("{} ? {} : {}", there.exists, value(node.inputs[0], there.index), fill);
}

std::string Elements::joined(const Node& node, const Index& index) {
  const int64_t axis = node.attributes.integer("axis");
  const Middle whole = middle_of(graph_.type(node.outputs[0]).shape, axis, axis + 1);
  std::string found;
  int64_t start = 0;
  for (const TensorId part : node.inputs) {
    const int64_t length = graph_.type(part).shape[axis] * whole.inner;
    const GuardedIndex there =
        code_.shifted(index, {{.size = whole.outer, .source_size = whole.outer},
                              {.size = whole.length * whole.inner, .source_size = length, .shift = -start}});
    const std::string own = value(part, there.index);
    found = found.empty() ? own : code_.let(fmt::format("{} ? {} : {}", there.exists, own, found));
    start += length;
  }
  return found;
}

std::string Elements::gathered(const Node& node, const Index& index) {
  const int64_t axis = node.attributes.integer("axis");
  const Middle table = middle_of(graph_.type(node.inputs[0]).shape, axis, axis + 1);
  const int64_t count = graph_.type(node.inputs[1]).elements();
  const Index near = code_.within(index, table.inner);
  const std::string item = code_.quotient(near.base, table.inner);
  const std::string wanted = value(node.inputs[1], {code_.remainder(item, count)});
  const std::string row = code_.let(fmt::format("checked_row(context, {}, {})", wanted, table.length));
  const std::string base =
      code_.let(fmt::format("({} * {}U + {}) * {}U + {}", code_.quotient(item, count), table.length, row,
                            table.inner, code_.remainder(near.base, table.inner)));
  return value(node.inputs[0], {base, near.offset, near.alignment});
}

std::string Elements::one_hot(const Node& node, const Index& index) {
  const int64_t classes = graph_.type(node.outputs[0]).shape[1];
  const Index near = code_.within(index, classes);
  const std::string label = code_.let(fmt::format(
      "checked_label(context, {}, {}, {})", value(node.inputs[0], {code_.quotient(near.base, classes)}),
      literal(Tensor::integers({}, {node.attributes.integer("ignore")})), classes));
  return fmt::format("is_equal({}, {} + {}U)", label, code_.remainder(near.base, classes), near.offset);
}

std::string Elements::dropped_out(const Node& node, const Index& index) {
  const DropoutMask mask(node.attributes);
  const size_t stream = place_in(parameters_.random_streams, {node.attributes.get<std::string>("name"),
                                                              graph_.type(node.outputs[0]).elements()});
  const Index near = code_.within(index, 4);
  const std::string words = code_.let(fmt::format("random{}.words(context, {})", stream, near.base));
  return fmt::format("{} * ({}.at[{}] >= {}U ? {} : 0.0F)", value(node.inputs[0], index), words, near.offset,
                     mask.threshold, literal(mask.scale));
}

void Elements::store(int member, const Index& first, int count, const std::string& condition) {
  const Node& node = graph_.nodes[member];
  const auto pack_of = [&](TensorId id) {
    Names values;
    for (int lane = 0; lane < count; ++lane) values.push_back(value(id, {first.base, lane, first.alignment}));
    return fmt::format("Pack<{}, {}>{{{{{}}}}}", type_name(graph_.type(id).dtype), count,
                       fmt::join(values, ", "));
  };
  const std::string guard = fmt::format("if ({}) ", condition);
  if (leaves_lane(node)) {
    const std::string pack = pack_of(node.inputs[0]);
    const std::string total = output_name(node.outputs[0]);
    return code_.line(fmt::format("{}accumulate<{}>(context, {}, {}, {} + {}, {} + {});", guard,
                                  node.attributes.integer("count", 1), literal(node.attributes.real("decay")),
                                  pack, total, first.base, output_name(node.outputs.back()), first.base));
  }
  for (const TensorId id : node.outputs) {
    if (!grouping_.is_stored[id]) continue;
    const std::string pack = pack_of(id);
    code_.line(fmt::format("{}store({} + {}, {});", guard, output_name(id), first.base, pack));
  }
}

}  // namespace baton::gpu
