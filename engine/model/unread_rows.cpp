#include "baton/engine/model/unread_rows.h"

#include <algorithm>
#include <optional>

#include "baton/engine/graph/primitive.h"
#include "baton/engine/primitives/ops.h"

namespace baton {
namespace {

/// Of a tensor seen as [outer, length, anything], a range of the middle axis. That view outlasts a reshape.
struct ReadRows {
  /// The axis that holds the middle one, if one does.
  std::optional<size_t> axis_in(const Shape& shape) const {
    int64_t before = 1;
    for (size_t axis = 0; axis < shape.size() && outer % before == 0; before *= shape[axis++]) {
      if (before * shape[axis] % (outer * length) == 0) return axis;
    }
    return std::nullopt;
  }

  Shape narrowed(Shape shape) const {
    int64_t& size = shape.at(axis_in(shape).value_or(shape.size()));
    size = size / length * count;
    return shape;
  }

  Value cut(const Value& x) const {
    const Value rows = ops::reshape(x, {outer, length, x.elements() / outer / length});
    return ops::reshape(ops::narrow(rows, 1, start, count), narrowed(x.shape()));
  }

  /// The inverse of cut(), with zeros for the other rows.
  Value padded(const Value& part, const Shape& shape) const {
    const int64_t inner = part.elements() / outer / count;
    const Value rows = ops::reshape(part, {outer, count, inner});
    return ops::reshape(ops::unslice(rows, {0, start, 0}, {1, 1, 1}, {outer, length, inner}), shape);
  }

  int64_t outer, length, start, count;
};

/// Empty unless the Slice takes a small range of one axis.
std::optional<ReadRows> rows_read_by(const Node& slice, const Shape& whole, const Shape& part) {
  constexpr int64_t kLeastGain = 4;
  const auto axis = std::ranges::mismatch(whole, part).in1 - whole.begin();
  if (axis == std::ssize(whole) || element_count(part) == 0 || kLeastGain * part[axis] > whole[axis] ||
      !std::equal(whole.begin() + axis + 1, whole.end(), part.begin() + axis + 1) ||
      std::ranges::count(slice.attributes.ints("steps"), 1) != std::ssize(whole))
    return std::nullopt;
  return ReadRows{element_count({whole.begin(), whole.begin() + axis}), whole[axis],
                  slice.attributes.ints("starts")[axis], part[axis]};
}

bool is_elementwise(const Node& node) {
  static const std::set<std::string_view> names = {"Add",       "Sub",  "Mul",      "Div",     "Neg",
                                                   "Relu",      "Gelu", "GeluTanh", "Silu",    "SwiGlu",
                                                   "HardSwish", "Clip", "Tanh",     "Sigmoid", "Dropout"};
  return names.contains(node.primitive->name);
}

class LeanCopy {
 public:
  /// Finds the nodes before `last` that treat each row by itself, and whose other rows nothing needs. A
  /// residual stream leads through all blocks row by row, but the last block's attention needs it whole.
  LeanCopy(const Value& last, ReadRows rows, const std::set<int>& positions)
      : builder_(last.builder()), graph_(builder_.graph()), rows_(rows) {
    std::set<TensorId> read_in_part = {last.id()};
    std::set<TensorId> read_whole;
    const auto is_read_whole = [&](TensorId id) { return read_whole.contains(id); };
    for (int index = last.info().producer; index >= 0 && !read_in_part.empty(); --index) {
      const Node& node = graph_.nodes[index];
      size_t parts = 0;
      for (const TensorId id : node.outputs) parts += read_in_part.erase(id);
      const bool stays_whole = std::ranges::any_of(node.outputs, is_read_whole);
      if (parts == 0 && !stays_whole) continue;
      std::vector<size_t> inputs;
      if (!stays_whole && positions.contains(node.position)) inputs = inputs_with_rows(node);
      for (size_t input = 0; input < node.inputs.size(); ++input)
        (std::ranges::count(inputs, input) > 0 ? read_in_part : read_whole).insert(node.inputs[input]);
      if (!inputs.empty()) row_inputs_[index] = std::move(inputs);
    }
  }

  bool saves_products() const {
    return std::ranges::any_of(row_inputs_, [&](const auto& entry) {
      return graph_.nodes[entry.first].primitive->name == "MatMul";
    });
  }

  /// Adds their lean forms, and returns that of the last.
  Value build() {
    const int position = builder_.cursor().position;
    std::map<TensorId, Value> lean;
    Value result;
    for (const auto& [index, row_inputs] : row_inputs_) {
      const Node& node = graph_.nodes[index];
      builder_.cursor().position = node.position;
      Values inputs;
      for (const TensorId id : node.inputs) inputs.emplace_back(builder_, id);
      for (const size_t input : row_inputs) {
        const auto found = lean.find(node.inputs[input]);
        inputs[input] = found == lean.end() ? rows_.cut(inputs[input]) : found->second;
      }
      result = lean[node.outputs[0]] = lean_form(node, inputs);
    }
    builder_.cursor().position = position;
    return result;
  }

 private:
  /// The inputs that have the output's rows, if each row follows from its like in those alone. Else none.
  std::vector<size_t> inputs_with_rows(const Node& node) const {
    const Shape& shape = graph_.type(node.outputs[0]).shape;
    const std::optional<size_t> axis = rows_.axis_in(shape);
    if (!axis || node.lane != builder_.cursor().lane || node.pass != builder_.cursor().pass ||
        node.outputs.size() > 1)
      return {};
    const std::string_view name = node.primitive->name;
    const bool is_rowwise = name == "LayerNorm" || (name == "MatMul" && !node.attributes.flag("transpose_a"));
    if (is_rowwise && shape.size() == 2 && *axis == 0) return {0};
    if (name == "Reshape" && rows_.axis_in(graph_.type(node.inputs[0]).shape)) return {0};
    std::vector<size_t> inputs;
    for (size_t input = 0; is_elementwise(node) && input < node.inputs.size(); ++input) {
      const Shape& own = graph_.type(node.inputs[input]).shape;
      const auto outer_axes =
          std::max<int64_t>(0, std::ssize(own) - std::ssize(shape) + 1 + static_cast<int64_t>(*axis));
      if (own == shape) {
        inputs.push_back(input);
      } else if (element_count({own.begin(), own.begin() + outer_axes}) != 1) {
        return {};
      }
    }
    return inputs;
  }

  Value lean_form(const Node& node, const Values& inputs) const {
    const Shape& shape = graph_.type(node.outputs[0]).shape;
    const std::string_view name = node.primitive->name;
    if (name == "Reshape") return ops::reshape(inputs[0], rows_.narrowed(shape));
    // An element's place chooses its random word.
    if (name == "Dropout")
      return rows_.cut(builder_.add(name, {rows_.padded(inputs[0], shape)}, node.attributes)[0]);
    return builder_.add(name, inputs, node.attributes)[0];
  }

  Builder& builder_;
  const Graph& graph_;
  ReadRows rows_;
  /// By the index of each node that gets a lean form.
  std::map<int, std::vector<size_t>> row_inputs_;
};

}  // namespace

Value skip_unread_rows(const Value& x, const std::function<std::set<int>()>& private_positions) {
  if (!x || x.info().producer < 0) return x;
  Builder& builder = x.builder();
  const Node& node = builder.graph().nodes[x.info().producer];
  const std::string_view name = node.primitive->name;
  if (node.position != builder.cursor().position || (name != "Reshape" && name != "Slice")) return x;
  const Value source(builder, node.inputs[0]);
  if (name == "Reshape") {
    const Value lean = skip_unread_rows(source, private_positions);
    return lean.id() == source.id() ? x : ops::reshape(lean, x.shape());
  }
  const std::optional<ReadRows> rows = rows_read_by(node, source.shape(), x.shape());
  if (!rows) return x;
  LeanCopy copy(source, *rows, private_positions());
  return copy.saves_products() ? copy.build() : x;
}

}  // namespace baton
