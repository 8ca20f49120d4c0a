// Activations.
#include "baton/engine/operators/operator.h"

namespace baton {
namespace {

using Call = const OperatorCall&;

Value above(const Value& x, double threshold) { return ops::less(ops::scalar(x, threshold), x); }
Value sigmoid(const Value& x) { return ops::map("Sigmoid", {x}); }
Value tanh(const Value& x) { return ops::map("Tanh", {x}); }

Value elu(const Value& x, double alpha, double width) {
  // The unused branch must stay finite, or its zero gradient would become NaN.
  const Value negative = ops::where(above(x, 0), ops::scalar(x, 0), x);
  return ops::where(above(x, 0), x, (ops::exp(negative * (1 / width)) - 1) * alpha);
}

Value gelu(Call call) {
  return ops::map(call.choice("approximate", {"none", "tanh"}) == "none" ? "Gelu" : "GeluTanh", {call[0]});
}

Value relu(Call call) {
  const Value& x = call[0];
  return x.dtype() == DType::f32 ? ops::map("Relu", {x}) : ops::map("Max", {x, ops::scalar(x, 0)});
}

Value shrink(Call call) {
  const Value x = ops::cast(call[0], DType::f32);
  const Value kept = x - (ops::sign(x) * call.attributes.real("bias", 0));
  return ops::cast(
      ops::where(above(ops::abs(x), call.attributes.real("lambd", 0.5F)), kept, ops::scalar(x, 0)),
      call[0].dtype());
}

float alpha(Call call, float fallback) { return call.attributes.real("alpha", fallback); }

Value logistic(Call call) { return sigmoid(call[0]); }
Value hyperbolic(Call call) { return tanh(call[0]); }
Value leaky_relu(Call call) { return ops::where(above(call[0], 0), call[0], call[0] * alpha(call, 0.01F)); }
Value prelu(Call call) { return ops::where(above(call[0], 0), call[0], call[0] * call[1]); }
Value thresholded_relu(Call call) {
  return ops::where(above(call[0], alpha(call, 1)), call[0], ops::scalar(call[0], 0));
}
Value plain_elu(Call call) { return elu(call[0], alpha(call, 1), 1); }
Value celu(Call call) { return elu(call[0], alpha(call, 1), alpha(call, 1)); }
Value selu(Call call) {
  return elu(call[0], alpha(call, 1.6732632F), 1) * call.attributes.real("gamma", 1.050701F);
}
Value hard_sigmoid(Call call) {
  return ops::clip((call[0] * alpha(call, 0.2F)) + call.attributes.real("beta", 0.5F), 0, 1);
}
Value hard_swish(Call call) { return ops::map("HardSwish", {call[0]}); }
Value swish(Call call) { return call[0] * sigmoid(call[0] * alpha(call, 1)); }
Value softplus(Call call) { return ops::softplus(call[0]); }
Value softsign(Call call) { return call[0] / (ops::abs(call[0]) + 1); }
Value mish(Call call) { return call[0] * tanh(ops::softplus(call[0])); }

}  // namespace

std::vector<Operator> activation_operators() {
  return {
      {"Relu", single<relu>},
      {"Sigmoid", single<logistic>},
      {"Tanh", single<hyperbolic>},
      {"Gelu", single<gelu>},
      {"LeakyRelu", single<leaky_relu>},
      {"PRelu", single<prelu>},
      {"ThresholdedRelu", single<thresholded_relu>},
      {"Elu", single<plain_elu>},
      {"Celu", single<celu>},
      {"Selu", single<selu>},
      {"HardSigmoid", single<hard_sigmoid>},
      {"HardSwish", single<hard_swish>},
      {"Swish", single<swish>},
      {"Softplus", single<softplus>},
      {"Softsign", single<softsign>},
      {"Mish", single<mish>},
      {"Shrink", single<shrink>},
  };
}

}  // namespace baton
