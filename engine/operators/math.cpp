// Arithmetic and functions of one element.
#include <limits>

#include "baton/engine/operators/operator.h"

namespace baton {
namespace {

using Call = const OperatorCall&;
using Combine = Value (*)(const Value&, const Value&);

/// Combines all inputs from left to right.
template <Combine Function>
Values fold(Call call) {
  Value result = widened(call[0]);
  for (size_t i = 1; i < call.inputs.size(); ++i) result = Function(result, widened(call[i]));
  return {ops::cast(result, call[0].dtype())};
}

template <Value (*Function)(const Value&)>
Values unary(Call call) {
  return {ops::cast(Function(widened(call[0])), call[0].dtype())};
}

/// For an operator that is a primitive of the same name.
Values primitive(Call call) { return {ops::map(call.type, {call[0]})}; }

Value plus(const Value& a, const Value& b) { return a + b; }
Value minus(const Value& a, const Value& b) { return a - b; }
Value times(const Value& a, const Value& b) { return a * b; }
Value over(const Value& a, const Value& b) { return a / b; }
Value negative(const Value& x) { return -x; }
Value maximum(const Value& a, const Value& b) { return ops::map("Max", {a, b}); }
Value minimum(const Value& a, const Value& b) { return ops::map("Min", {a, b}); }
Value reciprocal(const Value& x) { return 1 / x; }
Value ceiling(const Value& x) { return -ops::map("Floor", {-x}); }

Values mean(Call call) { return {fold<plus>(call)[0] / static_cast<double>(call.inputs.size())}; }

Values power(Call call) {
  const Value x = widened(call[0]);
  const TensorInfo& exponent = call[1].info();
  if (exponent.role == Role::constant && exponent.type.shape.empty()) {
    const double value = exponent.value.at(0);
    if (value == 1) return {call[0]};
    if (value == 2 || value == 3) return {ops::cast(value == 2 ? x * x : x * x * x, call[0].dtype())};
  }
  Value result = ops::map("Pow", {ops::cast(x, DType::f32), ops::cast(call[1], DType::f32)});
  if (x.dtype() == DType::i64 && call[1].dtype() != DType::f32) result = ops::map("Round", {result});
  return {ops::cast(result, call[0].dtype())};
}

Values remainder(Call call) {
  const Value a = widened(call[0]);
  const Value b = widened(call[1]);
  Value rest = a.dtype() == DType::f32 ? ops::map("Fmod", {a, b}) : a - (a / b * b);
  if (!call.attributes.flag("fmod")) {
    // The result takes the divisor's sign.
    rest = ops::where(ops::less(ops::sign(rest) * ops::sign(b), ops::scalar(b, 0)), rest + b, rest);
  }
  return {ops::cast(rest, call[0].dtype())};
}

Values clip(Call call) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  const auto is_fixed = [&](size_t input) {
    return !call.has(input) || call[input].info().role == Role::constant;
  };
  if (call[0].dtype() == DType::f32 && is_fixed(1) && is_fixed(2)) {
    return {ops::clip(call[0], static_cast<float>(call.number(1, -kInfinity)),
                      static_cast<float>(call.number(2, kInfinity)))};
  }
  const Value raised = call.has(1) ? maximum(call[0], call[1]) : call[0];
  return {call.has(2) ? minimum(raised, call[2]) : raised};
}

}  // namespace

std::vector<Operator> math_operators() {
  std::vector<Operator> operators = {
      {"Add", fold<plus>},      {"Sub", fold<minus>},
      {"Mul", fold<times>},     {"Div", fold<over>},
      {"Sum", fold<plus>},      {"Max", fold<maximum>},
      {"Min", fold<minimum>},   {"Mean", mean},
      {"Pow", power},           {"Mod", remainder},
      {"Clip", clip},           {"Neg", unary<negative>},
      {"Abs", unary<ops::abs>}, {"Sign", unary<ops::sign>},
      {"Ceil", unary<ceiling>}, {"Reciprocal", unary<reciprocal>},
  };
  for (const char* name : {"Sqrt", "Exp", "Log", "Erf", "Floor", "Round", "Sin", "Cos", "Tan", "Asin", "Acos",
                           "Atan", "Sinh", "Cosh", "Asinh", "Acosh", "Atanh"}) {
    operators.push_back({name, primitive});
  }
  return operators;
}

}  // namespace baton
