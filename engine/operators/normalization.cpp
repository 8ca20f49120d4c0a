// Normalisation, softmax and dropout. Whether they train follows Baton's mode, whatever the model's file
// says.
#include "baton/engine/operators/operator.h"

namespace baton {
namespace {

using Call = const OperatorCall&;

Values batch_normalization(Call call) {
  const Value& x = call[0];
  const float epsilon = call.attributes.real("epsilon", 1e-5F);
  const Value& mean = call[3];
  const Value& variance = call[4];
  // Frozen statistics stay in use during training.
  if (!call.training || mean.info().role != Role::statistic || variance.info().role != Role::statistic) {
    const Value scale = call[1] / ops::map("Sqrt", {variance + epsilon});
    const Value shift = call[2] - (mean * scale);
    const Value scaled = x * along_channels(scale, x);
    return {scaled + along_channels(shift, x), mean, variance};
  }
  const Values out =
      call.builder.add("BatchNorm", {ops::move_axis(x, 1, -1), call[1], call[2]}, {{"epsilon", epsilon}});
  // ONNX's momentum weights the old value. As in PyTorch, the stored variance is unbiased; one value has
  // none.
  const float rate = 1 - call.attributes.real("momentum", 0.9F);
  const double count = static_cast<double>(x.elements()) / static_cast<double>(x.dim(1));
  call.builder.track(mean, out[1], rate);
  if (count > 1) call.builder.track(variance, out[2] * (count / (count - 1)), rate);
  return {ops::move_axis(out[0], -1, 1), mean, variance};
}

Values dropout(Call call) {
  const double probability = call.number(1, call.attributes.real("ratio", 0.5F));
  if (!(probability >= 0 && probability <= 1))
    throw error(Code::value, "the ratio {} is not in 0..1", probability);
  return {call.training ? ops::dropout(call[0], static_cast<float>(probability), call.outputs[0]) : call[0]};
}

}  // namespace

std::vector<Operator> normalization_operators() {
  return {
      {"BatchNormalization", batch_normalization},
      {"Softmax",
       [](Call call) -> Values { return {ops::softmax(call[0], call.attributes.integer("axis", -1))}; }},
      {"Dropout", dropout},
  };
}

}  // namespace baton
