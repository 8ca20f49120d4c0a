// Reductions and running sums.
#include <algorithm>
#include <cmath>

#include "baton/engine/operators/operator.h"

namespace baton {
namespace {

using Call = const OperatorCall&;

Value drop_axes(Call call, const Value& reduced, const Ints& axes) {
  if (call.attributes.flag("keepdims", true)) return reduced;
  Shape shape = reduced.shape();
  for (const int64_t axis : axes) shape[reduced.axis(axis)] = -1;
  std::erase(shape, -1);
  return ops::reshape(reduced, shape);
}

template <Value (*Function)(const Value&, const Ints&)>
Values reduction(Call call) {
  Ints axes = call.integers(1, {});
  if (axes.empty() && !call.attributes.flag("noop_with_empty_axes")) axes = ops::axes_from(call[0], 0);
  Value reduced = Function(widened(call[0]), axes);
  // The extremes of no bytes or booleans are their own type's limits, not those of int64.
  if (size_of(call[0].dtype()) == 1 && call[0].elements() == 0)
    reduced = ops::map("Max", {reduced, ops::scalar(reduced, 0)});
  return {drop_axes(call, ops::cast(reduced, call[0].dtype()), axes)};
}

Value floats(const Value& x) { return ops::cast(x, DType::f32); }
Value highest(const Value& x, const Ints& axes) { return ops::reduce("ReduceMax", x, axes); }
Value lowest(const Value& x, const Ints& axes) { return ops::reduce("ReduceMin", x, axes); }
Value product(const Value& x, const Ints& axes) { return ops::reduce("ReduceProd", x, axes); }
Value sum_of_squares(const Value& x, const Ints& axes) { return ops::sum(x * x, axes); }
Value sum_of_magnitudes(const Value& x, const Ints& axes) { return ops::sum(ops::abs(x), axes); }
Value log_sum(const Value& x, const Ints& axes) { return ops::log(floats(ops::sum(x, axes))); }

// The root has no slope at 0, where PyTorch gives the norm the gradient 0.
Value length(const Value& x, const Ints& axes) {
  const Value squares = floats(sum_of_squares(x, axes));
  const Value is_zero = ops::equal(squares, ops::scalar(squares, 0));
  return ops::where(is_zero, squares, ops::sqrt(squares + floats(is_zero)));
}

Value log_sum_exp(const Value& x, const Ints& axes) {
  constexpr float kLargest = std::numeric_limits<float>::max();
  const Value shift =
      x.builder().add("StopGradient", {ops::clip(highest(floats(x), axes), -kLargest, kLargest)})[0];
  return log_sum(ops::exp(floats(x) - shift), axes) + shift;
}

Value index_of_extreme(Call call) {
  const int64_t axis = call.attributes.integer("axis", 0);
  const Value x = call.type == "ArgMax" ? call[0] : -widened(call[0]);
  return drop_axes(call, ops::arg_max(x, axis, call.attributes.flag("select_last_index")), {axis});
}

Value cumulative_sum(Call call) {
  const Value x = widened(call[0]);
  const int64_t axis = x.axis(convert_element<int64_t>(call.number(1, 0)));
  const bool reverse = call.attributes.flag("reverse");
  if (!call.attributes.flag("exclusive") || x.dim(axis) == 0)
    return ops::cast(ops::cumulative_sum(x, axis, reverse), call[0].dtype());
  Ints starts(x.rank(), 0);
  starts[axis] = reverse ? 0 : 1;
  const Value sums =
      ops::cumulative_sum(ops::narrow(x, axis, 1 - starts[axis], x.dim(axis) - 1), axis, reverse);
  return ops::cast(ops::unslice(sums, starts, Ints(x.rank(), 1), x.shape()), call[0].dtype());
}

}  // namespace

std::vector<Operator> reduction_operators() {
  return {
      {"ReduceSum", reduction<ops::sum>, {1}},
      {"ReduceMean", reduction<ops::mean>, {1}},
      {"ReduceMax", reduction<highest>, {1}},
      {"ReduceMin", reduction<lowest>, {1}},
      {"ReduceProd", reduction<product>, {1}},
      {"ReduceSumSquare", reduction<sum_of_squares>, {1}},
      {"ReduceL1", reduction<sum_of_magnitudes>, {1}},
      {"ReduceL2", reduction<length>, {1}},
      {"ReduceLogSum", reduction<log_sum>, {1}},
      {"ReduceLogSumExp", reduction<log_sum_exp>, {1}},
      {"ArgMax", single<index_of_extreme>},
      {"ArgMin", single<index_of_extreme>},
      {"CumSum", single<cumulative_sum>, {1}},
  };
}

}  // namespace baton
