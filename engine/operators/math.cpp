// Arithmetic, activations and matrix products.
#include <limits>

#include "baton/engine/operators/operator.h"

namespace baton {
namespace {

using Call = const OperatorCall&;

Values clip(Call call) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  return {ops::clip(call[0], static_cast<float>(call.number(1, -kInfinity)),
                    static_cast<float>(call.number(2, kInfinity)))};
}

Values leaky_relu(Call call) {
  const Value& x = call[0];
  return {ops::where(ops::map("Less", {ops::scalar(x, 0), x}), x, x * call.attributes.real("alpha", 0.01F))};
}

Values gemm(Call call) {
  if (call[0].rank() != 2 || call[1].rank() != 2) {
    throw error(Code::shape, "needs two matrices, but gets {} and {}", to_string(call[0].shape()),
                to_string(call[1].shape()));
  }
  const Value a = call.attributes.flag("transA") ? ops::swap_last(call[0]) : call[0];
  const Value b = call.attributes.flag("transB") ? ops::swap_last(call[1]) : call[1];
  const Value product = ops::matmul(a, b) * call.attributes.real("alpha", 1);
  return {call.has(2) ? product + (call[2] * call.attributes.real("beta", 1)) : product};
}

}  // namespace

std::vector<Operator> math_operators() {
  return {
      {"Add", [](Call call) -> Values { return {call[0] + call[1]}; }},
      {"Mul", [](Call call) -> Values { return {call[0] * call[1]}; }},
      {"Cast", [](Call call) -> Values { return {ops::cast(call[0], DType::f32)}; }},
      {"Relu", [](Call call) -> Values { return {ops::map("Relu", {call[0]})}; }},
      {"Sigmoid", [](Call call) -> Values { return {ops::map("Sigmoid", {call[0]})}; }},
      {"Tanh", [](Call call) -> Values { return {ops::map("Tanh", {call[0]})}; }},
      {"Gelu", [](Call call) -> Values { return {ops::map("Gelu", {call[0]})}; }},
      {"LeakyRelu", leaky_relu},
      {"Clip", clip},
      {"MatMul", [](Call call) -> Values { return {ops::matmul(call[0], call[1])}; }},
      {"Gemm", gemm},
  };
}

}  // namespace baton
