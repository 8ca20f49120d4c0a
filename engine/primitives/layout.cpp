// Primitives that move elements without changing them.
#include <algorithm>
#include <limits>
#include <numeric>

#include <utility>
#include "baton/engine/primitives/families.h"
#include "baton/engine/primitives/ops.h"

namespace baton {
namespace {

Ints identity_order(size_t rank) {
  Ints order(rank);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

void check_order(const Ints& order, const Shape& shape) {
  if (!std::ranges::is_permutation(order, identity_order(shape.size()))) {
    throw error(Code::shape, "{} is no order for the axes of {}", to_string(order), to_string(shape));
  }
}

Types infer_reshape(const Signature& node) {
  const Shape& shape = node.attributes.ints("shape");
  if (element_count(shape) != node.inputs[0].elements()) {
    throw error(Code::shape, "cannot reshape {} to {}", to_string(node.shape(0)), to_string(shape));
  }
  return {{node.inputs[0].dtype, shape}};
}

Types infer_transpose(const Signature& node) {
  check_order(node.attributes.ints("order"), node.shape(0));
  return {{node.inputs[0].dtype, ops::permuted(node.shape(0), node.attributes.ints("order"))}};
}

Types infer_expand(const Signature& node) {
  const Shape& shape = node.attributes.ints("shape");
  if (ops::broadcast_shapes(node.shape(0), shape) != shape) {
    throw error(Code::shape, "cannot expand {} to {}", to_string(node.shape(0)), to_string(shape));
  }
  return {{node.inputs[0].dtype, shape}};
}

void check_slice(const Shape& whole, const Shape& part, const Attributes& attributes) {
  const Ints& starts = attributes.ints("starts");
  const Ints& steps = attributes.ints("steps");
  BATON_CHECK(part.size() == whole.size() && starts.size() == whole.size() && steps.size() == whole.size());
  if (element_count(part) == 0) return;
  for (size_t axis = 0; axis < whole.size(); ++axis) {
    const double last = static_cast<double>(starts[axis]) +
                        (static_cast<double>(part[axis] - 1) * static_cast<double>(steps[axis]));
    if (steps[axis] == 0 || starts[axis] < 0 || starts[axis] >= whole[axis] || last < 0 ||
        last >= static_cast<double>(whole[axis])) {
      throw error(Code::shape, "a slice of {} from {} does not lie within {}", to_string(part),
                  to_string(starts), to_string(whole));
    }
  }
}

Types infer_slice(const Signature& node) {
  check_slice(node.shape(0), node.attributes.ints("shape"), node.attributes);
  return {{node.inputs[0].dtype, node.attributes.ints("shape")}};
}

Types infer_unslice(const Signature& node) {
  check_slice(node.attributes.ints("shape"), node.shape(0), node.attributes);
  return {{node.inputs[0].dtype, node.attributes.ints("shape")}};
}

TensorType joined_type(const Types& parts, size_t axis) {
  TensorType result = parts[0];
  int64_t length = 0;
  for (const TensorType& part : parts) {
    if (part.shape.size() == result.shape.size()) result.shape.at(axis) = part.shape.at(axis);
    if (part != result) {
      throw error(Code::shape, "cannot join {} and {} along axis {}", to_string(parts[0]), to_string(part),
                  axis);
    }
    length += part.shape[axis];
  }
  result.shape[axis] = length;
  return result;
}

Values concat_gradient(const Backward& b) {
  const int64_t axis = b.attributes.integer("axis");
  Values parts;
  int64_t start = 0;
  for (const Value& input : b.in) {
    parts.push_back(ops::narrow(b.gradient, axis, start, input.dim(axis)));
    start += input.dim(axis);
  }
  return parts;
}

/// Slice and Unslice take the same attributes, and both commute with a transpose.
Value strided(std::string_view primitive, const Value& x, const Ints& starts, const Ints& steps,
              const Shape& shape) {
  if (shape == x.shape() && std::ranges::count(steps, 1) == std::ssize(steps) &&
      std::ranges::count(starts, 0) == std::ssize(starts)) {
    return x;
  }
  const ops::Transposed view = ops::as_transposed(x);
  if (view.order.empty())
    return x.builder().add(primitive, {x}, {{"starts", starts}, {"steps", steps}, {"shape", shape}})[0];
  const Ints back = ops::inverse_order(view.order);
  return ops::transpose(strided(primitive, view.source, ops::permuted(starts, back),
                                ops::permuted(steps, back), ops::permuted(shape, back)),
                        view.order);
}

/// The axis along which an Unslice pads a block that is whole in all others, or -1.
int64_t padded_axis(const Value& part) {
  const Node* node = part.made_by("Unslice");
  if (node == nullptr || std::ranges::count(node->attributes.ints("steps"), 1) != part.rank()) return -1;
  const Value block(part.builder(), node->inputs[0]);
  Ints axes = identity_order(part.shape().size());
  std::erase_if(axes, [&](int64_t axis) { return block.dim(axis) == part.dim(axis); });
  return axes.size() == 1 ? axes[0] : -1;
}

/// The sum of Unslices whose blocks tile one axis, as a Concat of the blocks. Empty for any other parts.
Value join_unslices(const Values& parts) {
  const ops::Transposed first = ops::as_transposed(parts[0]);
  const int64_t axis = padded_axis(first.source);
  std::map<int64_t, Value> by_start;
  for (const Value& part : parts) {
    const ops::Transposed view = ops::as_transposed(part);
    if (axis < 0 || view.order != first.order || padded_axis(view.source) != axis) return {};
    const Node& node = *view.source.made_by("Unslice");
    if (!by_start.try_emplace(node.attributes.ints("starts")[axis], part.builder(), node.inputs[0]).second)
      return {};
  }
  Values blocks;
  int64_t end = 0;
  for (const auto& [start, block] : by_start) {
    if (std::exchange(end, start + block.dim(axis)) != start) return {};
    blocks.push_back(block);
  }
  if (end != first.source.dim(axis)) return {};
  return first.order.empty() ? ops::concat(blocks, axis)
                             : ops::transpose(ops::concat(blocks, axis), first.order);
}

/// What an Expand repeats, or else `x`.
Value before_expanding(const Value& x) {
  const ops::Transposed view = ops::as_transposed(x);
  const Node* node = view.source.made_by("Expand");
  if (node == nullptr || Value(x.builder(), node->inputs[0]).rank() != x.rank()) return x;
  const Value small(x.builder(), node->inputs[0]);
  return view.order.empty() ? small : ops::transpose(small, view.order);
}

/// A reshape of a transposed tensor as a transpose of the reshaped source, which the next operator may
/// absorb. Empty if the reshape joins axes that are not neighbours in the source.
Value reshape_before_transposing(const ops::Transposed& view, const Shape& shape) {
  const Shape& stored = view.source.shape();
  const Ints strides = strides_of(stored);
  // The transposed axes, joined where the source has them side by side: each run's size, and its stride
  // there.
  std::vector<std::pair<int64_t, int64_t>> runs;
  for (const int64_t axis : view.order) {
    if (stored[axis] == 1) continue;
    const bool joins = !runs.empty() && runs.back().second == strides[axis] * stored[axis];
    if (!joins) runs.emplace_back(1, 0);
    runs.back() = {runs.back().first * stored[axis], strides[axis]};
  }
  std::map<int64_t, int64_t, std::greater<>> axes;  // the new ones, by their strides in the source
  auto run = runs.begin();
  for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    if (shape[axis] == 1) continue;
    if (run->first % shape[axis] != 0) return {};
    run->first /= shape[axis];
    axes[run->first * run->second] = axis;
    if (run->first == 1) ++run;
  }
  // An axis of size 1 keeps its place.
  Ints back = identity_order(shape.size());
  auto next = axes.begin();
  for (int64_t& axis : back) {
    if (shape[axis] != 1) axis = next++->second;
  }
  return ops::transpose(ops::reshape(view.source, ops::permuted(shape, back)), ops::inverse_order(back));
}

}  // namespace

std::vector<Primitive> layout_primitives() {
  return {
      {"Reshape", 1, 1, infer_reshape,
       [](const Backward& b) -> Values { return {ops::reshape(b.gradient, b.in[0].shape())}; },
       [](const Signature&, const TensorType&) { return 0.0; }},
      {"StopGradient", 1, 1, [](const Signature& node) { return node.inputs; }, no_gradient},
      {"Transpose", 1, 1, infer_transpose,
       [](const Backward& b) -> Values {
         return {ops::transpose(b.gradient, ops::inverse_order(b.attributes.ints("order")))};
       }},
      {"Expand", 1, 1, infer_expand, [](const Backward& b) -> Values { return {b.gradient}; }},
      {"Slice", 1, 1, infer_slice,
       [](const Backward& b) -> Values {
         return {ops::unslice(b.gradient, b.attributes.ints("starts"), b.attributes.ints("steps"),
                              b.in[0].shape())};
       }},
      {"Unslice", 1, 1, infer_unslice,
       [](const Backward& b) -> Values {
         return {ops::slice(b.gradient, b.attributes.ints("starts"), b.attributes.ints("steps"),
                            b.in[0].shape())};
       }},
      {"Concat", 1, std::numeric_limits<size_t>::max(),
       [](const Signature& node) -> Types {
         return {joined_type(node.inputs, node.attributes.integer("axis"))};
       },
       concat_gradient},
  };
}

namespace ops {

Transposed as_transposed(const Value& x) {
  const Node* node = x.made_by("Transpose");
  if (node == nullptr) return {x, {}};
  return {Value(x.builder(), node->inputs[0]), node->attributes.ints("order")};
}

Ints inverse_order(const Ints& order) {
  Ints inverse(order.size());
  for (size_t i = 0; i < order.size(); ++i) inverse[order[i]] = static_cast<int64_t>(i);
  return inverse;
}

Ints permuted(const Ints& values, const Ints& order) {
  Ints result;
  for (const int64_t axis : order) result.push_back(values.at(axis));
  return result;
}

Value reshape(const Value& x, const Shape& shape) {
  if (x.shape() == shape) return x;
  if (const Node* earlier = x.made_by("Reshape");
      earlier != nullptr && element_count(shape) == x.elements()) {
    return reshape({x.builder(), earlier->inputs[0]}, shape);
  }
  if (const Transposed view = as_transposed(x);
      !view.order.empty() && x.elements() > 0 && element_count(shape) == x.elements()) {
    if (const Value moved = reshape_before_transposing(view, shape)) return moved;
  }
  return x.builder().add("Reshape", {x}, {{"shape", shape}})[0];
}

Value transpose(const Value& x, const Ints& order) {
  check_order(order, x.shape());
  const Transposed view = as_transposed(x);
  const Ints total = view.order.empty() ? order : permuted(view.order, order);
  if (std::ranges::is_sorted(total)) return view.source;
  return x.builder().add("Transpose", {view.source}, {{"order", total}})[0];
}

Value move_axis(const Value& x, int64_t from, int64_t to) {
  Ints order = identity_order(x.shape().size());
  order.erase(order.begin() + x.axis(from));
  order.insert(order.begin() + x.axis(to), x.axis(from));
  return transpose(x, order);
}

Value expand(const Value& x, const Shape& shape) {
  return x.shape() == shape ? x : x.builder().add("Expand", {x}, {{"shape", shape}})[0];
}

Value slice(const Value& x, const Ints& starts, const Ints& steps, const Shape& shape) {
  return strided("Slice", x, starts, steps, shape);
}

Value unslice(const Value& x, const Ints& starts, const Ints& steps, const Shape& shape) {
  return strided("Unslice", x, starts, steps, shape);
}

Value narrow(const Value& x, int64_t axis, int64_t start, int64_t length) {
  Ints starts(x.rank(), 0);
  Shape shape = x.shape();
  starts[x.axis(axis)] = start;
  shape[x.axis(axis)] = length;
  return slice(x, starts, Ints(x.rank(), 1), shape);
}

Value concat(const Values& parts, int64_t axis) {
  if (parts.empty()) throw error(Code::value, "has nothing to join");
  axis = parts[0].axis(axis);
  if (parts.size() == 1) return parts[0];
  const Ints order = as_transposed(parts[0]).order;
  bool alike = !order.empty();
  Types types;
  Values sources;
  for (const Value& part : parts) {
    const Transposed view = as_transposed(part);
    alike = alike && view.order == order;
    types.push_back(part.type());
    sources.push_back(view.source);
  }
  // Checked before the layout changes, so that an error shows the user's own shapes.
  joined_type(types, axis);
  if (alike) return transpose(concat(sources, order[axis]), order);
  return parts[0].builder().add("Concat", parts, {{"axis", axis}})[0];
}

Value add_all(const Values& parts) {
  Value sum = parts.size() > 1 ? join_unslices(parts) : Value();
  if (sum) return sum;
  for (const Value& part : parts) {
    // An addition broadcasts by itself, if one side has the whole shape.
    const Value other = before_expanding(part);
    if (!sum) {
      sum = part;
    } else {
      sum = other.shape() == part.shape() ? before_expanding(sum) + part : sum + other;
    }
  }
  return sum;
}

}  // namespace ops
}  // namespace baton
