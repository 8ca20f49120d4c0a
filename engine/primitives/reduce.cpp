// Reductions. A primitive reduces the neighbouring axes from `begin` up to `end`; other sets take several
// nodes.
#include <algorithm>
#include <numeric>

#include "baton/engine/primitives/families.h"
#include "baton/engine/primitives/ops.h"

namespace baton {
namespace {

Types infer_reduced(const Signature& node) {
  TensorType type = node.inputs[0];
  const int64_t begin = node.attributes.integer("begin");
  const int64_t end = node.attributes.integer("end");
  BATON_CHECK(0 <= begin && begin < end && end <= std::ssize(type.shape));
  std::fill(type.shape.begin() + begin, type.shape.begin() + end, 1);
  return {type};
}

Types infer_reduce(const Signature& node) {
  if (size_of(node.inputs[0].dtype) == 1)
    throw error(Code::unsupported, "has no arithmetic on {}", to_string(node.inputs[0].dtype));
  return infer_reduced(node);
}

// The index of the first, or with `last` the last, highest element.
Types infer_arg_max(const Signature& node) {
  const Shape shape = infer_reduced(node)[0].shape;
  if (node.inputs[0].elements() == 0 && element_count(shape) > 0)
    throw error(Code::shape, "an empty axis has no maximum");
  return {{DType::i64, shape}};
}

Types infer_cumulative_sum(const Signature& node) {
  infer_reduce(node);
  return node.inputs;
}

Value reduce_alike(const Backward& b, std::string_view primitive, const Value& x) {
  return x.builder().add(primitive, {x}, b.attributes)[0];
}

// As in PyTorch's amax, equal extremes share the gradient.
Values reduced_extremum_gradient(const Backward& b) {
  const Value wins = ops::cast(ops::equal(b.in[0], b.out[0]), DType::f32);
  return {wins * (b.gradient / reduce_alike(b, "ReduceSum", wins))};
}

// The product of the other factors, without dividing by a zero.
Values product_gradient(const Backward& b) {
  const Value zero = ops::cast(ops::equal(b.in[0], ops::scalar(b.in[0], 0)), DType::f32);
  const Value factors = b.in[0] + zero;
  const Value no_other_zero = ops::cast(ops::equal(reduce_alike(b, "ReduceSum", zero), zero), DType::f32);
  return {b.gradient * reduce_alike(b, "ReduceProd", factors) / factors * no_other_zero};
}

Values cumulative_sum_gradient(const Backward& b) {
  return {ops::cumulative_sum(b.gradient, b.attributes.integer("begin"), !b.attributes.flag("reverse"))};
}

/// The two factors, if the gradient rule that is at work has just multiplied two tensors of one shape. The
/// gradient of a gate or a scale is a sum of that product, as in squeeze-and-excite.
Values factors_in_gradient(const Value& x) {
  const Node* product = x.made_by("Mul");
  if (product == nullptr || x.dtype() != DType::f32 || product->pass != Pass::backward ||
      product->position != x.builder().cursor().position)
    return {};
  const Value a(x.builder(), product->inputs[0]);
  const Value b(x.builder(), product->inputs[1]);
  return a.shape() == b.shape() ? Values{a, b} : Values{};
}

}  // namespace

std::vector<Primitive> reduce_primitives() {
  return {
      {"ReduceSum", 1, 1, infer_reduce,
       [](const Backward& b) -> Values { return {ops::expand(b.gradient, b.in[0].shape())}; }},
      {"ReduceMax", 1, 1, infer_reduce, reduced_extremum_gradient},
      {"ReduceMin", 1, 1, infer_reduce, reduced_extremum_gradient},
      {"ReduceProd", 1, 1, infer_reduce, product_gradient},
      {"CumSum", 1, 1, infer_cumulative_sum, cumulative_sum_gradient},
      {"ArgMax", 1, 1, infer_arg_max},
  };
}

namespace ops {

Value reduce(std::string_view primitive, const Value& x, const Ints& axes) {
  const Transposed view = as_transposed(x);
  std::vector<bool> reduced(x.rank());
  for (const int64_t axis : axes)
    reduced[view.order.empty() ? x.axis(axis) : view.order[x.axis(axis)]] = true;

  Value result = view.source;
  const Shape& shape = view.source.shape();
  for (int64_t end = x.rank(); end > 0; --end) {
    if (!reduced[end - 1] || shape[end - 1] == 1) continue;
    int64_t begin = end - 1;
    while (begin > 0 && (reduced[begin - 1] || shape[begin - 1] == 1)) --begin;
    const Values factors = primitive == "ReduceSum" ? factors_in_gradient(result) : Values{};
    const Attributes range = {{"begin", begin}, {"end", end}};
    result = factors.empty() ? x.builder().add(primitive, {result}, range)[0]
                             : x.builder().add("SumOfProducts", factors, range)[0];
    end = begin + 1;
  }
  return view.order.empty() ? result : transpose(result, view.order);
}

Value sum(const Value& x, const Ints& axes) { return reduce("ReduceSum", x, axes); }

Value arg_max(const Value& x, int64_t axis, bool last) {
  return x.builder().add("ArgMax", {x},
                         {{"begin", x.axis(axis)}, {"end", x.axis(axis) + 1}, {"last", int64_t{last}}})[0];
}

Value cumulative_sum(const Value& x, int64_t axis, bool reverse) {
  return x.builder().add(
      "CumSum", {x}, {{"begin", x.axis(axis)}, {"end", x.axis(axis) + 1}, {"reverse", int64_t{reverse}}})[0];
}

Value mean(const Value& x, const Ints& axes) {
  double count = 1;
  for (const int64_t axis : axes) count *= static_cast<double>(x.dim(axis));
  return sum(x, axes) / count;
}

Ints axes_from(const Value& x, int64_t first) {
  Ints axes(std::max<int64_t>(x.rank() - first, 0));
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

Value sum_to(const Value& x, const Shape& shape) {
  const int64_t extra = x.rank() - std::ssize(shape);
  BATON_CHECK(extra >= 0);
  Ints axes;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (axis < extra || shape[axis - extra] == 1) axes.push_back(axis);
  }
  return x.shape() == shape ? x : reshape(sum(x, axes), shape);
}

}  // namespace ops
}  // namespace baton
