// Normalisation, softmax and dropout. Whether they train follows Baton's mode, whatever the model's file
// says.
#include <algorithm>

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
    return {scaled + along_channels(shift, x)};
  }
  along_channels(mean, x);
  along_channels(variance, x);
  if (mean.rank() != 1 || variance.rank() != 1) throw error(Code::shape, "its statistics must be vectors");
  const Values out =
      call.builder.add("BatchNorm", {ops::move_axis(x, 1, -1), call[1], call[2]}, {{"epsilon", epsilon}});
  // ONNX's momentum weights the old value. As in PyTorch, the stored variance is unbiased; one value has
  // none.
  const float rate = 1 - call.attributes.real("momentum", 0.9F);
  const double count = static_cast<double>(x.elements()) / static_cast<double>(x.dim(1));
  ops::track(mean, out[1], rate);
  if (count > 1) ops::track(variance, out[2] * (count / (count - 1)), rate);
  return {ops::move_axis(out[0], -1, 1)};
}

float epsilon(Call call) { return call.attributes.real("epsilon", 1e-5F); }
Ints trailing_axes(Call call) {
  return ops::axes_from(call[0], call[0].axis(call.attributes.integer("axis", -1)));
}

/// Whether the scale and any bias have a value for each element of the normalised axes, as they usually do.
bool has_whole_weights(Call call) {
  const auto normalized = std::span(call[0].shape()).last(trailing_axes(call).size());
  const auto is_whole = [&](size_t input) {
    return !call.has(input) || std::ranges::equal(call[input].shape(), normalized);
  };
  return call[0].elements() > 0 && is_whole(1) && is_whole(2);
}

Value scaled_and_shifted(Call call) {
  const Value& x = call[0];
  if (has_whole_weights(call))
    return ops::layer_norm(x, call.has(2) ? Values{call[1], call[2]} : Values{call[1]}, epsilon(call), true);
  const int64_t length = element_count(std::span(x.shape()).last(trailing_axes(call).size()));
  const Value scaled = ops::standardize(x, length, epsilon(call)) * call[1];
  return call.has(2) ? scaled + call[2] : scaled;
}

Values layer_normalization(Call call) {
  const Value& x = call[0];
  const Ints axes = trailing_axes(call);
  Values outputs = {scaled_and_shifted(call)};
  if (call.outputs.size() == 1) return outputs;
  const Value mean = ops::mean(x, axes);
  const Value centred = x - mean;
  outputs.insert(outputs.end(), {mean, 1 / ops::sqrt(ops::mean(centred * centred, axes) + epsilon(call))});
  return outputs;
}

Value rms_normalization(Call call) {
  const Value& x = call[0];
  if (has_whole_weights(call)) return ops::layer_norm(x, {call[1]}, epsilon(call), false);
  return x / ops::sqrt(ops::mean(x * x, trailing_axes(call)) + epsilon(call)) * call[1];
}

Value normalize_groups(Call call, int64_t groups) {
  const Value& x = call[0];
  if (groups < 1 || x.dim(1) % groups != 0)
    throw error(Code::shape, "{} groups do not divide the channels of {}", groups, to_string(x.shape()));
  // Before opset 21, GroupNormalization has one scale and bias for each group.
  const auto per_channel = [&](const Value& vector) {
    if (vector.elements() != groups) return along_channels(vector, x);
    return along_channels(ops::expand(ops::reshape(vector, {groups, 1}), {groups, x.dim(1) / groups}), x);
  };
  const int64_t length = element_count(std::span(x.shape()).subspan(1)) / groups;
  const Value scaled = ops::standardize(x, length, epsilon(call)) * per_channel(call[1]);
  return scaled + per_channel(call[2]);
}

Value group_normalization(Call call) { return normalize_groups(call, call.attributes.integer("num_groups")); }
Value instance_normalization(Call call) { return normalize_groups(call, call[0].dim(1)); }

Value mean_variance_normalization(Call call) {
  const Ints axes = call.attributes.ints("axes", {0, 2, 3});
  const Value centred = call[0] - ops::mean(call[0], axes);
  return centred / (ops::sqrt(ops::mean(centred * centred, axes)) + 1e-9);
}

Value lp_normalization(Call call) {
  const Value& x = call[0];
  const bool squares = call.attributes.integer("p", 2) == 2;
  const Value sum = ops::sum(squares ? x * x : ops::abs(x), {call.attributes.integer("axis", -1)});
  const Value safe = sum + ops::cast(ops::equal(sum, ops::scalar(sum, 0)), sum.dtype());
  return x / (squares ? ops::sqrt(safe) : safe);
}

// The sum over neighbouring channels is an average pool along them.
Value local_response_normalization(Call call) {
  const Value x = ops::move_axis(call[0], 1, -1);
  const int64_t size = element_count(Shape{call.attributes.integer("size")});
  const Value squares = ops::reshape(x * x, {x.elements() / std::max<int64_t>(x.dim(-1), 1), x.dim(-1), 1});
  const Value mean = call.builder.add("AveragePool", {squares},
                                      {{"kernel", Ints{size}},
                                       {"strides", Ints{1}},
                                       {"dilations", Ints{1}},
                                       {"pads", Ints{(size - 1) / 2, size / 2}},
                                       {"count_padding", int64_t{1}}})[0];
  const Value base = (ops::reshape(mean, x.shape()) * call.attributes.real("alpha", 1e-4F)) +
                     call.attributes.real("bias", 1);
  return ops::move_axis(x / ops::map("Pow", {base, ops::scalar(x, call.attributes.real("beta", 0.75F))}), -1,
                        1);
}

Value softmax(Call call) {
  return ops::softmax(call[0], call.attributes.integer("axis", -1), call.type == "LogSoftmax");
}

Values dropout(Call call) {
  const double probability = call.number(1, 0.5);
  if (!(probability >= 0 && probability <= 1))
    throw error(Code::value, "the ratio {} is not in 0..1", probability);
  const auto thin = [&](const Value& x) {
    return call.training ? ops::dropout(x, static_cast<float>(probability), call.outputs[0]) : x;
  };
  if (call.outputs.size() == 1) return {thin(call[0])};
  const Value mask = thin(ops::expand(ops::scalar(call[0], 1), call[0].shape()));
  return {call[0] * mask, ops::cast(mask, DType::boolean)};
}

}  // namespace

std::vector<Operator> normalization_operators() {
  return {
      {"BatchNormalization", batch_normalization, {}, "its running statistics are no outputs"},
      {"LayerNormalization", layer_normalization},
      {"RMSNormalization", single<rms_normalization>},
      {"GroupNormalization", single<group_normalization>},
      {"InstanceNormalization", single<instance_normalization>},
      {"MeanVarianceNormalization", single<mean_variance_normalization>},
      {"LpNormalization", single<lp_normalization>},
      {"LRN", single<local_response_normalization>},
      {"Softmax", single<softmax>},
      {"LogSoftmax", single<softmax>},
      {"Dropout", dropout, {1}, "`training_mode` cannot come from an input"},
  };
}

}  // namespace baton
