// Element-wise primitives for the elementary functions.
#include <numbers>

#include "baton/engine/primitives/families.h"
#include "baton/engine/primitives/ops.h"

namespace baton {
namespace {

using B = const Backward&;
using ops::map;

Types float_result(const Signature& node) {
  node.require_floats();
  return {{DType::f32, ops::broadcast_shapes(node.shape(0), node.inputs.back().shape)}};
}

Value square(const Value& x) { return x * x; }

Values power_gradient(B b) {
  const Value& base = b.in[0];
  const Value& exponent = b.in[1];
  const Value zero = ops::scalar(base, 0);
  // Both formulas give 0 times infinity at the origin, where PyTorch gives 0.
  Value by_base = ops::where(ops::equal(exponent, zero), zero, exponent * map("Pow", {base, exponent - 1}));
  // A power between 0 and 1 is a root, as exporters write a norm.
  const TensorInfo& power = exponent.info();
  if (power.role == Role::constant && power.type.elements() == 1 && power.value.at(0) > 0 &&
      power.value.at(0) < 1)
    by_base = ops::where(ops::equal(base, zero), zero, by_base);
  const Value by_exponent = ops::where(ops::equal(base, zero), zero, b.out[0] * map("Log", {base}));
  return {b.gradient * by_base, b.gradient * by_exponent};
}

Values erf_gradient(B b) {
  return {b.gradient * map("Exp", {-square(b.in[0])}) * (2 * std::numbers::inv_sqrtpi)};
}

Values remainder_gradient(B b) { return {b.gradient, b.gradient * (b.out[0] - b.in[0]) / b.in[1]}; }

}  // namespace

std::vector<Primitive> function_primitives() {
  return {
      {"Pow", 2, 2, float_result, power_gradient},
      {"Fmod", 2, 2, float_result, remainder_gradient},
      {"Floor", 1, 1, float_result, no_gradient},
      {"Round", 1, 1, float_result, no_gradient},
      {"Erf", 1, 1, float_result, erf_gradient},
      {"Log", 1, 1, float_result, [](B b) { return Values(1, b.gradient / b.in[0]); }},
      {"Log1p", 1, 1, float_result, [](B b) { return Values(1, b.gradient / (b.in[0] + 1)); }},
      {"Sin", 1, 1, float_result, [](B b) { return Values(1, b.gradient * map("Cos", b.in)); }},
      {"Cos", 1, 1, float_result, [](B b) { return Values(1, -b.gradient * map("Sin", b.in)); }},
      {"Tan", 1, 1, float_result, [](B b) { return Values(1, b.gradient * (square(b.out[0]) + 1)); }},
      {"Asin", 1, 1, float_result,
       [](B b) { return Values(1, b.gradient / ops::sqrt(1 - square(b.in[0]))); }},
      {"Acos", 1, 1, float_result,
       [](B b) { return Values(1, -b.gradient / ops::sqrt(1 - square(b.in[0]))); }},
      {"Atan", 1, 1, float_result, [](B b) { return Values(1, b.gradient / (square(b.in[0]) + 1)); }},
      {"Sinh", 1, 1, float_result, [](B b) { return Values(1, b.gradient * map("Cosh", b.in)); }},
      {"Cosh", 1, 1, float_result, [](B b) { return Values(1, b.gradient * map("Sinh", b.in)); }},
      {"Asinh", 1, 1, float_result,
       [](B b) { return Values(1, b.gradient / ops::sqrt(square(b.in[0]) + 1)); }},
      {"Acosh", 1, 1, float_result,
       [](B b) { return Values(1, b.gradient / ops::sqrt(square(b.in[0]) - 1)); }},
      {"Atanh", 1, 1, float_result, [](B b) { return Values(1, b.gradient / (1 - square(b.in[0]))); }},
  };
}

namespace ops {

Value sqrt(const Value& x) { return map("Sqrt", {x}); }
Value exp(const Value& x) { return map("Exp", {x}); }
Value log(const Value& x) { return map("Log", {x}); }
Value equal(const Value& a, const Value& b) { return map("Equal", {a, b}); }
Value less(const Value& a, const Value& b) { return map("Less", {a, b}); }

Value sign(const Value& x) {
  const Value zero = scalar(x, 0);
  return cast(less(zero, x), x.dtype()) - cast(less(x, zero), x.dtype());
}

Value abs(const Value& x) { return x * sign(x); }

// Neither branch overflows, and both have the slope 1/2 at 0.
Value softplus(const Value& x) {
  const Value negative = less(x, scalar(x, 0));
  return where(negative, scalar(x, 0), x) + map("Log1p", {exp(where(negative, x, -x))});
}

}  // namespace ops

}  // namespace baton
