// Rules that take normalisations, losses and a few layouts apart, into the element-wise work and the
// reductions that fusion puts together again with their neighbours.
#include <cmath>
#include "baton/engine/backends/gpu/lowering/rules.h"
#include "baton/engine/primitives/ops.h"

namespace baton::gpu {
namespace {

Value as_rows(const Value& x) { return ops::reshape(x, {x.elements() / x.dim(-1), x.dim(-1)}); }
Value as_column(const Value& x) { return ops::reshape(x, {x.elements(), 1}); }
Value zero_if(const Value& condition, const Value& x) { return ops::where(condition, ops::scalar(x, 0), x); }
Value inverse_deviation(const Value& variance, const Attributes& attributes) {
  return 1 / ops::sqrt(variance + attributes.real("epsilon"));
}

Values batch_norm(const Values& in, const Attributes& attributes) {
  const Value x = as_rows(in[0]);
  const Values moments =
      in.size() == 5 ? Values{in[3], in[4]} : add_own(kMoments, {x}, {}, {in[1].type(), in[1].type()});
  const Value factor = in[1] * inverse_deviation(moments[1], attributes);
  return {((x - moments[0]) * factor) + in[2], moments[0], moments[1]};
}

Values batch_norm_gradient(const Values& in, const Attributes& attributes) {
  const Value g = as_rows(in[0]);
  const auto count = static_cast<double>(g.dim(0));
  const Value to_bias = ops::sum(g, {0});
  const Value centred = as_rows(in[1]) - in[3];
  const Value sum = ops::sum(g * centred, {0});
  const Value inverse = inverse_deviation(in[4], attributes);
  const Value to_gain = sum * inverse;
  // All that is the same for a channel comes first, so that it is done at the end of the sums' kernel.
  const Value mean = to_bias / count;
  const Value slope = to_gain * inverse / count;
  const Value factor = in[2] * inverse;
  return {(g - mean - (centred * slope)) * factor, to_gain, to_bias};
}

Values standardize(const Values& in, const Attributes& attributes) {
  const Value centred = in[0] - ops::mean(in[0], {1});
  const Value inverse = inverse_deviation(ops::mean(centred * centred, {1}), attributes);
  return {centred * inverse, inverse};
}

Values standardize_gradient(const Values& in, const Attributes& /*attributes*/) {
  const Value slope = ops::mean(in[0] * in[1], {1});
  return {(in[0] - ops::mean(in[0], {1}) - (in[1] * slope)) * as_column(in[2])};
}

struct Exponentials {
  Exponentials(const Value& x, const Value& top)
      : below(x - top), powers(ops::exp(below)), sum(ops::sum(powers, {1})) {}
  explicit Exponentials(const Value& x) : Exponentials(x, ops::reduce("ReduceMax", x, {1})) {}

  Value below;
  Value powers;
  Value sum;
};

// As in PyTorch's attention, a row that is masked as a whole gives zeros.
Values softmax(const Values& in, const Attributes& /*attributes*/) {
  const Value top = ops::reduce("ReduceMax", as_rows(in[0]), {1});
  const Value is_masked = ops::equal(top, ops::scalar(top, -INFINITY));
  const Exponentials parts(as_rows(in[0]), zero_if(is_masked, top));
  const Value inverse =
      1 / ops::where(ops::equal(parts.sum, ops::scalar(top, 0)), ops::scalar(top, 1), parts.sum);
  return {parts.powers * inverse};
}

// A row without a softmax has no gradient either, if nothing has used it.
Values softmax_gradient(const Values& in, const Attributes& /*attributes*/) {
  const Value g = as_rows(in[0]);
  const Value shared = ops::sum(g * as_rows(in[1]), {1});
  const Value size = ops::sum(ops::map("Max", {g, -g}), {1});
  return {zero_if(ops::equal(size, ops::scalar(size, 0)), (g - shared) * as_rows(in[1]))};
}

Values log_softmax(const Values& in, const Attributes& /*attributes*/) {
  const Exponentials parts(as_rows(in[0]));
  return {parts.below - ops::log(parts.sum)};
}

struct Labels {
  Labels(const Values& in, const Attributes& attributes)
      : is_own(add_own(kOneHot, {in[1]}, {{"ignore", attributes.integer("ignore")}},
                       {{DType::boolean, in[0].shape()}})[0]),
        is_ignored(ops::equal(as_column(in[1]), in[1].builder().constant(
                                                    Tensor::integers({}, {attributes.integer("ignore")})))),
        smoothing(attributes.real("smoothing")) {}

  Value is_own;
  Value is_ignored;
  double smoothing;
};

Values cross_entropy(const Values& in, const Attributes& attributes) {
  const Exponentials parts(in[0]);
  const Labels labels(in, attributes);
  const Value own = ops::sum(ops::where(labels.is_own, parts.below, ops::scalar(in[0], 0)), {1});
  const Value log_sum = ops::log(parts.sum);
  Value loss = log_sum - own;
  if (labels.smoothing > 0)
    loss = (loss * (1 - labels.smoothing)) + ((log_sum - ops::mean(parts.below, {1})) * labels.smoothing);
  return {zero_if(labels.is_ignored, loss)};
}

Values cross_entropy_gradient(const Values& in, const Attributes& attributes) {
  const Exponentials parts(in[0]);
  const Labels labels(in, attributes);
  const double floor = labels.smoothing / static_cast<double>(in[0].dim(1));
  const Value wanted =
      ops::where(labels.is_own, ops::scalar(in[0], 1 - labels.smoothing + floor), ops::scalar(in[0], floor));
  const Value inverse = 1 / parts.sum;
  return {zero_if(labels.is_ignored, ((parts.powers * inverse) - wanted) * as_column(in[2]))};
}

Values rotary(const Values& in, const Attributes& attributes) {
  const auto halves = [](const Value& x) {
    Shape shape = x.shape();
    shape.back() /= 2;
    shape.insert(shape.end() - 1, 2);
    return ops::reshape(x, shape);
  };
  const auto swapped = [&](const Value& x) {
    const Value both = halves(x);
    Ints starts(both.rank(), 0);
    Ints steps(both.rank(), 1);
    starts[both.rank() - 2] = 1;
    steps[both.rank() - 2] = -1;
    return ops::slice(both, starts, steps, both.shape());
  };
  const bool is_backward = attributes.flag("backward");
  const float sign = is_backward ? 1 : -1;
  const Value signs = in[0].builder().constant(Tensor::floats({2, 1}, {sign, -sign}));
  const Value turned = swapped(in[0]) * (is_backward ? swapped(in[2]) : halves(in[2])) * signs;
  return {turned + (halves(in[0]) * halves(in[1]))};
}

template <Values (*Expand)(const Values&, const Attributes&)>
Replacement taken_apart(const KernelRequest& node, const Target& target) {
  if (!target.fuses) return std::nullopt;
  return replace_by(node, [&](const Values& in) { return Expand(in, node.attributes); });
}

Replacement as_defined(const KernelRequest& node, const Target& target) {
  return target.fuses ? own_expansion(node, false) : std::nullopt;
}

Replacement lower_unslice(const KernelRequest& node, const Target& target) {
  const Ints& steps = node.attributes.ints("steps");
  if (!target.fuses || std::ranges::any_of(steps, [](int64_t step) { return step < 0 || step > INT32_MAX; }))
    return std::nullopt;
  Ints shift = node.attributes.ints("starts");
  for (int64_t& start : shift) start = -start;
  return replace_by(node, [&](const Values& in) {
    return add_own(kShift, in,
                   {{"multiply", Ints(steps.size(), 1)}, {"shift", shift}, {"divide", steps}, {"fill", 0.0F}},
                   node.outputs);
  });
}

// The plain kernel gives a whole row to one thread, which is too slow for a language model's logits.
Replacement lower_arg_max(const KernelRequest& node, const Target& target) {
  constexpr int64_t kLongRow = 256;
  constexpr int64_t kMostWholeFloats = 1 << 24;
  const Middle axes = reduced_axes(node);
  if (!target.fuses || node.inputs[0].dtype != DType::f32 || node.attributes.flag("last") || axes.inner > 1 ||
      axes.length < kLongRow || axes.length >= kMostWholeFloats)
    return std::nullopt;
  return replace_by(node, [&](const Values& in) -> Values {
    const Value x = ops::reshape(in[0], {axes.outer, axes.length});
    const Value places =
        x.builder().constant(Tensor::integers({axes.length}, ops::count_to(axes.length)).cast(DType::f32));
    const Value none = ops::scalar(x, static_cast<double>(axes.length));
    const Value is_top = ops::equal(x, ops::reduce("ReduceMax", x, {1}));
    const Value first = ops::reduce("ReduceMin", ops::where(is_top, places, none), {1});
    // A row with a NaN has no maximum.
    return {ops::cast(zero_if(ops::equal(first, none), first), DType::i64)};
  });
}

}  // namespace

Rules normalization_rules() {
  return {{"BatchNorm", taken_apart<batch_norm>},
          {"BatchNormGrad", taken_apart<batch_norm_gradient>},
          {"Standardize", taken_apart<standardize>},
          {"StandardizeGrad", taken_apart<standardize_gradient>},
          {"Softmax", taken_apart<softmax>},
          {"SoftmaxGrad", taken_apart<softmax_gradient>},
          {"LogSoftmax", taken_apart<log_softmax>},
          {"CrossEntropy", taken_apart<cross_entropy>},
          {"CrossEntropyGrad", taken_apart<cross_entropy_gradient>},
          {"Rotary", taken_apart<rotary>},
          {"LayerNorm", as_defined},
          {"LayerNormGrad", as_defined},
          {"SumOfProducts", as_defined},
          {"Unslice", lower_unslice},
          {"ArgMax", lower_arg_max}};
}

}  // namespace baton::gpu
