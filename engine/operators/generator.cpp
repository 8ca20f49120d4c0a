// Operators that make values from shapes and positions. Most of them fold into constants.
#include <algorithm>
#include <cmath>

#include "baton/engine/operators/operator.h"

namespace baton {
namespace {

using Call = const OperatorCall&;

Value positions(Call call, int64_t count) { return ops::integers(call.builder, ops::count_to(count)); }

Value shape(Call call) {
  const int64_t rank = call[0].rank();
  const auto place = [&](int64_t axis) {
    return std::clamp<int64_t>(axis < 0 ? axis + rank : axis, 0, rank);
  };
  const int64_t start = place(call.attributes.integer("start", 0));
  const int64_t end = std::max(start, place(call.attributes.integer("end", rank)));
  return ops::integers(call.builder, {call[0].shape().begin() + start, call[0].shape().begin() + end});
}

Value size(Call call) { return call.builder.constant(Tensor::integers({}, {call[0].elements()})); }

Value constant_of_shape(Call call) {
  const Value value = call.builder.constant(call.attributes.get("value", Tensor::floats({}, {0})));
  return ops::expand(ops::reshape(value, {}), call.integers(0));
}

Value range(Call call) {
  const double count = std::ceil((call.number(1, NAN) - call.number(0, NAN)) / call.number(2, NAN));
  if (!std::isfinite(count))
    throw error(Code::value, "a range in steps of {} has no end", call.number(2, NAN));
  const Value steps =
      ops::cast(positions(call, static_cast<int64_t>(std::clamp(count, 0.0, 1e18))), call[0].dtype());
  return (steps * call[2]) + call[0];
}

/// For each element of a matrix like the last two axes of `x`: its column minus its row.
Value diagonal_number(Call call, const Value& x) {
  const Value rows = ops::along(positions(call, x.dim(-2)), 0, 2);
  return positions(call, x.dim(-1)) - rows;
}

Value eye_like(Call call) {
  const Value diagonals = diagonal_number(call, call[0]);
  const Value ones =
      ops::equal(diagonals, ops::scalar(diagonals, static_cast<double>(call.attributes.integer("k", 0))));
  return ops::cast(ones, from_onnx_type(call.attributes.integer("dtype", onnx_type(call[0].dtype()))));
}

Value triangle(Call call) {
  const Value diagonals = diagonal_number(call, call[0]);
  const Value k = call.has(1) ? ops::reshape(call[1], {}) : ops::scalar(diagonals, 0);
  const Value dropped =
      call.attributes.flag("upper", true) ? ops::less(diagonals, k) : ops::less(k, diagonals);
  return ops::where(dropped, ops::scalar(call[0], 0), call[0]);
}

Value one_hot(Call call) {
  const auto depth = convert_element<int64_t>(call.number(1, 0));
  Shape shape = call[0].shape();
  shape.push_back(1);
  const Value given = ops::reshape(ops::cast(call[0], DType::i64), shape);
  const Value from_end = given + static_cast<double>(depth);
  const Value indices = ops::where(ops::less(given, ops::scalar(given, 0)), from_end, given);
  const Value hot = ops::equal(indices, positions(call, depth));
  const Value off = ops::narrow(call[2], 0, 0, 1);
  return ops::move_axis(ops::where(hot, ops::narrow(call[2], 0, 1, 1), off), -1,
                        call.attributes.integer("axis", -1));
}

Value hardmax(Call call) {
  const Value& x = call[0];
  const int64_t axis = x.axis(call.attributes.integer("axis", -1));
  const Value places = ops::along(positions(call, x.dim(axis)), axis, x.rank());
  return ops::cast(ops::equal(ops::arg_max(x, axis), places), x.dtype());
}

}  // namespace

std::vector<Operator> generator_operators() {
  return {
      {"Shape", single<shape>},
      {"Size", single<size>},
      {"ConstantOfShape", single<constant_of_shape>, {0}},
      {"Range", single<range>, {0, 1, 2}},
      {"EyeLike", single<eye_like>},
      {"Trilu", single<triangle>},
      {"OneHot", single<one_hot>, {1}},
      {"Hardmax", single<hardmax>},
  };
}

}  // namespace baton
