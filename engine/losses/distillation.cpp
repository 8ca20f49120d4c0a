#include "baton/engine/losses/distillation.h"

#include <algorithm>
#include <cmath>
#include "baton/engine/losses/soft_targets.h"
#include "baton/engine/primitives/ops.h"

namespace baton {
namespace {

/// Feature maps have their channels first, vectors and sequences their features last.
int64_t feature_axis(const Shape& shape) { return shape.size() > 3 ? 1 : std::ssize(shape) - 1; }

/// Average-pools each spatial axis that is longer than in `other`, with PyTorch's adaptive windows.
Value pooled_to(Value x, const Shape& other) {
  for (int64_t axis = 2; x.rank() > 3 && axis < x.rank(); ++axis) {
    const int64_t from = x.dim(axis);
    const int64_t to = other[axis];
    if (from <= to) continue;
    const Tensor shares = Tensor::zeros({DType::f32, {from, to}});
    for (int64_t place = 0; place < to; ++place) {
      const int64_t first = place * from / to;
      const int64_t end = ceil_div((place + 1) * from, to);
      for (int64_t i = first; i < end; ++i)
        shares.values<float>()[(i * to) + place] = 1 / static_cast<float>(end - first);
    }
    x = ops::move_axis(ops::matmul(ops::move_axis(x, axis, -1), x.builder().constant(shares)), -1, axis);
  }
  return x;
}

Value dkd(const Loss& loss, const Value& scores, const Value& target, const Value& labels) {
  const auto& options = std::get<DkdOptions>(loss.options);
  Shape column = scores.shape();
  column.back() = 1;
  const Value is_true = ops::equal(ops::reshape(ops::cast(labels, DType::i64), column),
                                   ops::integers(scores.builder(), ops::count_to(loss.classes)));
  struct Split {
    Value binary;
    Value others;
  };
  const auto split = [&](const Value& x) {
    const Value all = softened(loss, x);
    const Value rest = ops::where(is_true, ops::scalar(all, -1e30), all);
    const Value others = ops::softmax(rest, -1, true);
    // Any other class gives the rest's share as this difference, and the likeliest gives it best.
    const Value share = ops::reduce("ReduceMax", rest, {-1}) - ops::reduce("ReduceMax", others, {-1});
    return Split{ops::concat({ops::sum(ops::where(is_true, all, ops::scalar(all, 0)), {-1}), share}, -1),
                 others};
  };
  const Split ours = split(scores);
  const Split theirs = split(target);
  const Value binary = ops::sum(divergence(theirs.binary, ours.binary), {-1}) * options.alpha;
  return binary + (ops::sum(divergence(theirs.others, ours.others), {-1}) * options.beta);
}

Value dist(const Loss& loss, const Value& scores, const Value& target) {
  const auto& options = std::get<DistOptions>(loss.options);
  const auto chances = [&](const Value& x) {
    return ops::reshape(ops::softmax(x / options.temperature, -1),
                        {x.elements() / loss.classes, loss.classes});
  };
  const Value ours = chances(scores);
  const Value theirs = chances(target);
  const auto disagreement = [&](int64_t axis) {
    const Value a = ours - ops::mean(ours, {axis});
    const Value b = theirs - ops::mean(theirs, {axis});
    const Value length = norm(a, axis);
    const Value product = length * norm(b, axis);
    return 1 - ops::mean(ops::sum(a * b, {axis}) / (product + 1e-8), {0, 1});
  };
  const Value rows = disagreement(1) * options.inter;
  return ops::expand(rows + (disagreement(0) * options.intra), {ours.dim(0), 1});
}

Value smooth_l1(const Value& difference) {
  const Value size = ops::abs(difference);
  const Value values = ops::where(ops::less(size, ops::scalar(size, 1)), size * size * 0.5, size - 0.5);
  return ops::mean(ops::reshape(values, {values.elements()}), {0});
}

Value rkd(const Loss& loss, const Value& features, const Value& target) {
  const auto& options = std::get<RkdOptions>(loss.options);
  const int64_t samples = features.dim(0);
  const auto relations = [&](const Value& x) {
    const int64_t width = x.elements() / samples;
    const Value across = ops::reshape(x, {1, samples, width});
    const Value differences = across - ops::reshape(x, {samples, 1, width});
    const Value distances = norm(differences, -1);
    const Value usual =
        ops::sum(distances, {0, 1}) / static_cast<double>(std::max<int64_t>(samples * (samples - 1), 1));
    const Value directions = unit(differences);
    return Values{distances / (usual + 1e-12), ops::matmul(directions, ops::swap_last(directions))};
  };
  const Values ours = relations(features);
  const Values theirs = relations(target);
  const Value distance = smooth_l1(ours[0] - theirs[0]) * options.distance;
  return ops::expand(distance + (smooth_l1(ours[1] - theirs[1]) * options.angle), {samples});
}

/// The distance correlation of two sets of features over the same samples.
Value nopeek(const Value& features, const Value& target) {
  const auto centred_distances = [](const Value& x) {
    const Value rows = by_sample(x);
    const Value centred = rows - ops::mean(rows, {0});
    const Value lengths = ops::sum(centred * centred, {1});
    const Value products = ops::matmul(centred, ops::swap_last(centred));
    // The small constant gives the root a slope on the diagonal, and rounding must not take a square below 0.
    const Value distances =
        ops::sqrt(ops::clip(lengths + ops::swap_last(lengths) - (products * 2), 0, INFINITY) + 1e-3);
    const Value by_row = distances - ops::mean(distances, {0});
    return by_row - ops::mean(by_row, {1});
  };
  const Value a = centred_distances(features);
  const Value b = centred_distances(target);
  const auto covariance = [](const Value& x, const Value& y) { return ops::mean(x * y, {0, 1}) + 1e-12; };
  const Value spread = covariance(a, a);
  const Value scale = ops::sqrt(spread * covariance(b, b));
  return ops::expand(ops::sqrt(ops::clip(covariance(a, b) / scale, 1e-12F, INFINITY)), {features.dim(0), 1});
}

Value attention(const Value& map, const Value& target) {
  const auto focus = [](const Value& x, const Shape& other) {
    const Value pooled = pooled_to(x, other);
    return unit(by_sample(ops::mean(pooled * pooled, {1})));
  };
  const Value ours = focus(map, target.shape());
  const Value difference = ours - focus(target, map.shape());
  return ops::mean(difference * difference, {1});
}

struct FeaturePair {
  Value prediction;
  Value target;
};

/// The two features in one shape: the larger map is pooled, and any adapter is applied.
FeaturePair matched_features(const Loss& loss, const LossInputs& inputs) {
  Value x = pooled_to(inputs.prediction, inputs.target[0].shape());
  const Value target = pooled_to(inputs.target[0], x.shape());
  if (loss.adapter() != nullptr) {
    const int64_t axis = feature_axis(x.shape());
    x = ops::move_axis(
        ops::matmul(ops::move_axis(x, axis, -1), ops::swap_last(inputs.adapter[0])) + inputs.adapter[1], -1,
        axis);
  }
  return {.prediction = x, .target = target};
}

Error feature_mismatch(std::string_view why, const TensorType& prediction, const TensorType& target) {
  return error(Code::shape, "{}: the prediction is {}, and the target {}", why, to_string(prediction.shape),
               to_string(target.shape));
}

float read_factor(Setting& setting, Names& keys, const char* key, double usual) {
  return static_cast<float>(read_option(setting, keys, key, usual).number(kNonNegative));
}

void read_feature_options(Loss& loss, Setting& setting, Names& keys, bool usually_adapts) {
  FeatureOptions options;
  if (read_option(setting, keys, "adapter", usually_adapts).boolean()) options.adapter.emplace();
  loss.options = std::move(options);
  // The reader of the experiment makes a term for each pair of blocks.
  keys.emplace_back("blocks");
  read_mask(loss, setting, keys);
}

}  // namespace

void read_dkd(Loss& loss, Setting& setting, Names& keys) {
  loss.options = DkdOptions{.temperature = read_temperature(setting, keys, 4),
                            .alpha = read_factor(setting, keys, "alpha", 1),
                            .beta = read_factor(setting, keys, "beta", 8)};
  loss.item_field = read_option(setting, keys, "label", kLabelField).text();
}

void read_dist(Loss& loss, Setting& setting, Names& keys) {
  loss.options = DistOptions{.temperature = read_temperature(setting, keys, 1),
                             .inter = read_factor(setting, keys, "inter", 1),
                             .intra = read_factor(setting, keys, "intra", 1)};
}

void read_rkd(Loss& loss, Setting& setting, Names& keys) {
  loss.options = RkdOptions{.distance = read_factor(setting, keys, "distance", 25),
                            .angle = read_factor(setting, keys, "angle", 50)};
}

void read_hint(Loss& loss, Setting& setting, Names& keys) {
  read_feature_options(loss, setting, keys, /*usually_adapts=*/true);
}

void read_features(Loss& loss, Setting& setting, Names& keys) {
  read_feature_options(loss, setting, keys, /*usually_adapts=*/false);
}

void read_attention(Loss& loss, Setting& setting, Names& keys) {
  loss.options = std::monostate{};
  read_mask(loss, setting, keys);
}

void fit_relations(Loss& loss, const TensorType& prediction, const TensorType& target) {
  if (prediction.shape.size() < 2 || target.shape.size() < 2 || prediction.shape[0] != target.shape[0])
    throw feature_mismatch("it needs features for each sample", prediction, target);
  loss.items_per_sample = 1;
}

void fit_attention(Loss& loss, const TensorType& prediction, const TensorType& target) {
  fit_relations(loss, prediction, target);
  if (prediction.shape.size() < 4 || prediction.shape.size() != target.shape.size())
    throw feature_mismatch("it needs two feature maps", prediction, target);
}

void fit_features(Loss& loss, const TensorType& prediction, const TensorType& target) {
  fit_relations(loss, prediction, target);
  const Shape& ours = prediction.shape;
  const Shape& theirs = target.shape;
  const bool is_sequence = ours.size() == 3;
  if (ours.size() != theirs.size() || (is_sequence && ours[1] != theirs[1])) {
    throw feature_mismatch("no adapter joins these", prediction, target)
        .hint("pair two vectors, two feature maps, or two sequences of the same length");
  }
  // Each step of a sequence is an item of its own, so that a mask can leave out padding.
  if (is_sequence) loss.items_per_sample = ours[1];
  const int64_t axis = feature_axis(ours);
  if (LossAdapter* adapter = loss.adapter()) {
    adapter->shape = {theirs[axis], ours[axis]};
  } else if (ours[axis] != theirs[axis]) {
    throw feature_mismatch("their widths differ", prediction, target).hint("add 'adapter: true'");
  }
}

Value dkd_values(const Loss& loss, const LossInputs& inputs) {
  return dkd(loss, inputs.prediction, inputs.target[0], inputs.items) * squared_temperature(loss);
}

Value dist_values(const Loss& loss, const LossInputs& inputs) {
  return dist(loss, inputs.prediction, inputs.target[0]) * squared_temperature(loss);
}

Value hint_values(const Loss& loss, const LossInputs& inputs) {
  const auto [x, target] = matched_features(loss, inputs);
  return ops::mean((x - target) * (x - target), x.rank() > 3 ? ops::axes_from(x, 1) : Ints{-1});
}

Value cosine_values(const Loss& loss, const LossInputs& inputs) {
  auto [x, target] = matched_features(loss, inputs);
  if (x.rank() > 3) {
    x = by_sample(x);
    target = by_sample(target);
  }
  const Value direction = unit(x);
  return 1 - ops::sum(direction * unit(target), {-1});
}

Value attention_values(const Loss& /*loss*/, const LossInputs& inputs) {
  return attention(inputs.prediction, inputs.target[0]);
}

Value rkd_values(const Loss& loss, const LossInputs& inputs) {
  return rkd(loss, inputs.prediction, inputs.target[0]);
}

Value nopeek_values(const Loss& /*loss*/, const LossInputs& inputs) {
  return nopeek(inputs.prediction, inputs.target[0]);
}

}  // namespace baton
