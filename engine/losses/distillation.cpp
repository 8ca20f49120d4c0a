#include "baton/engine/losses/distillation.h"

#include <algorithm>
#include <cmath>
#include "baton/engine/ops/ops.h"

namespace baton {
namespace {

using Kind = Loss::Kind;

bool compares_scores(const Loss& loss) {
  return loss.kind == Kind::kd || loss.kind == Kind::dkd || loss.kind == Kind::dist;
}

/// Feature maps have their channels first, vectors and sequences their features last.
int64_t feature_axis(const Shape& shape) { return shape.size() > 3 ? 1 : std::ssize(shape) - 1; }

/// With the slope 0 at the origin.
Value norm(const Value& x, int64_t axis) {
  const Value squares = ops::sum(x * x, {axis});
  const Value is_zero = ops::equal(squares, ops::scalar(squares, 0));
  return ops::where(is_zero, squares, ops::sqrt(squares + ops::cast(is_zero, DType::f32)));
}

/// Zero stays zero.
Value unit(const Value& x) {
  const Value length = norm(x, -1);
  return x / (length + ops::cast(ops::equal(length, ops::scalar(length, 0)), DType::f32));
}

Value by_sample(const Value& x) { return ops::reshape(x, {x.dim(0), x.elements() / x.dim(0)}); }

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

/// From two rows of log-probabilities. A class that the target rules out adds nothing.
Value divergence(const Value& target, const Value& prediction) {
  const Value chances = ops::exp(target);
  const Value zero = ops::scalar(target, 0);
  return chances * ops::where(ops::equal(chances, zero), zero, target - prediction);
}

Value softened(const Loss& loss, const Value& scores) {
  return ops::softmax(scores / loss.temperature, -1, true);
}

Value kd(const Loss& loss, const Value& scores, const Values& target) {
  const Value all = softened(loss, scores);
  return ops::sum(divergence(softened(loss, target[0]),
                             target.size() == 1 ? all : ops::gather_elements(all, target[1], -1)),
                  {-1});
}

Value dkd(const Loss& loss, const Value& scores, const Value& target, const Value& labels) {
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
  const Value binary = ops::sum(divergence(theirs.binary, ours.binary), {-1}) * loss.factors[0];
  return binary + (ops::sum(divergence(theirs.others, ours.others), {-1}) * loss.factors[1]);
}

Value dist(const Loss& loss, const Value& scores, const Value& target) {
  const auto chances = [&](const Value& x) {
    return ops::reshape(ops::softmax(x / loss.temperature, -1), {x.elements() / loss.classes, loss.classes});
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
  const Value rows = disagreement(1) * loss.factors[0];
  return ops::expand(rows + (disagreement(0) * loss.factors[1]), {ours.dim(0), 1});
}

Value smooth_l1(const Value& difference) {
  const Value size = ops::abs(difference);
  const Value values = ops::where(ops::less(size, ops::scalar(size, 1)), size * size * 0.5, size - 0.5);
  return ops::mean(ops::reshape(values, {values.elements()}), {0});
}

Value rkd(const Loss& loss, const Value& features, const Value& target) {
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
  const Value distance = smooth_l1(ours[0] - theirs[0]) * loss.factors[0];
  return ops::expand(distance + (smooth_l1(ours[1] - theirs[1]) * loss.factors[1]), {samples});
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

/// `hint`, `mse` and `cosine`. An item is a sample, or a step of a sequence.
Value compare_features(const Loss& loss, const LossInputs& inputs, const Value& given) {
  Value x = pooled_to(inputs.prediction, given.shape());
  Value target = pooled_to(given, x.shape());
  if (loss.adapts) {
    const int64_t axis = feature_axis(x.shape());
    x = ops::move_axis(
        ops::matmul(ops::move_axis(x, axis, -1), ops::swap_last(inputs.adapter[0])) + inputs.adapter[1], -1,
        axis);
  }
  if (loss.kind != Kind::cosine)
    return ops::mean((x - target) * (x - target), x.rank() > 3 ? ops::axes_from(x, 1) : Ints{-1});
  if (x.rank() > 3) {
    x = by_sample(x);
    target = by_sample(target);
  }
  const Value direction = unit(x);
  return 1 - ops::sum(direction * unit(target), {-1});
}

void fit_features(Loss& loss, const Shape& prediction, const Shape& target) {
  const auto refuse = [&](std::string_view why) {
    return error(Code::shape, "{}: the prediction is {}, and the target {}", why, to_string(prediction),
                 to_string(target));
  };
  loss.items_per_sample = prediction.size() == 3 && !loss.couples_samples() ? prediction[1] : 1;
  if (prediction.size() < 2 || target.size() < 2 || prediction[0] != target[0])
    throw refuse("it needs features for each sample");
  if (loss.couples_samples()) return;
  if (loss.kind == Kind::attention && (prediction.size() < 4 || prediction.size() != target.size()))
    throw refuse("it needs two feature maps");
  if (prediction.size() != target.size() || (prediction.size() == 3 && prediction[1] != target[1])) {
    throw refuse("no adapter joins these")
        .hint("pair two vectors, two feature maps, or two sequences of the same length");
  }
  const int64_t axis = feature_axis(prediction);
  if (loss.adapts) loss.adapter_shape = {target[axis], prediction[axis]};
  if (!loss.adapts && loss.kind != Kind::attention && prediction[axis] != target[axis])
    throw refuse("their widths differ").hint("add 'adapter: true'");
}

}  // namespace

void read_distillation(Loss& loss, Setting& setting, Names& keys) {
  const auto option = [&](const char* key, const Setting& fallback) -> const Setting& {
    keys.emplace_back(key);
    return setting.get(key, fallback);
  };
  const auto factors = [&](const char* first, double a, const char* second, double b) {
    loss.factors = {static_cast<float>(option(first, a).number(kNonNegative)),
                    static_cast<float>(option(second, b).number(kNonNegative))};
  };
  if (compares_scores(loss))
    loss.temperature = static_cast<float>(
        option("temperature", loss.kind == Kind::dist ? 1 : 4).number({.low = 1e-3, .high = 1e4}));
  if (loss.kind == Kind::kd) loss.top_k = option("top_k", 0).integer(kCountOrZero);
  if (loss.kind == Kind::dist) factors("inter", 1, "intra", 1);
  if (loss.kind == Kind::rkd) factors("distance", 25, "angle", 50);
  if (loss.kind == Kind::hint || loss.kind == Kind::cosine || loss.kind == Kind::mse)
    loss.adapts = option("adapter", loss.kind == Kind::hint).boolean();
  if (loss.kind == Kind::dkd) {
    factors("alpha", 1, "beta", 8);
    loss.item_field = option("label", "label").text();
  } else if (!loss.couples_samples()) {
    keys.insert(keys.end(), {"mask", "mask_value"});
    if (setting.find("mask") == nullptr && setting.find("mask_value") == nullptr) return;
    loss.item_field = setting.at("mask").text();
    loss.skipped_value = setting.get("mask_value", 0).integer({});
  }
}

void fit_distillation(Loss& loss, const TensorType& prediction, const TensorType& target) {
  if (!compares_scores(loss)) return fit_features(loss, prediction.shape, target.shape);
  const Shape& shape = prediction.shape;
  if (shape.size() < 2 || shape.size() > 3 || shape.back() < 2)
    throw error(Code::shape, "needs [batch, classes] or [batch, steps, classes], but the prediction is {}",
                to_string(shape));
  if (shape != target.shape) {
    const bool classes_differ = shape.size() == target.shape.size() && shape.back() != target.shape.back();
    throw error(
        Code::shape, "the prediction is {}, but the target is {}{}", to_string(shape),
        to_string(target.shape),
        classes_differ ? fmt::format(": {} classes against {}", shape.back(), target.shape.back()) : "");
  }
  loss.classes = shape.back();
  loss.items_per_sample = shape.size() == 3 ? shape[1] : 1;
  if (loss.top_k == 1 || loss.top_k > loss.classes)
    throw error(Code::value, "'top_k' must be from 2 to the {} classes, but is {}", loss.classes, loss.top_k);
}

Values condense_targets(const Loss& loss, const Values& targets) {
  Value joined = targets[0];
  if (targets.size() > 1) {
    Values parts;
    for (const Value& target : targets)
      parts.push_back(compares_scores(loss) ? softened(loss, target) : target);
    // An ensemble of scores is the mean of their probabilities, taken in log space.
    Value highest = parts[0];
    for (const Value& part : parts) highest = ops::map("Max", {highest, part});
    for (size_t i = 0; i < parts.size(); ++i)
      parts[i] = (compares_scores(loss) ? ops::exp(parts[i] - highest) : parts[i]) * loss.targets[i].share;
    joined = compares_scores(loss) ? (ops::log(ops::add_all(parts)) + highest) * loss.temperature
                                   : ops::add_all(parts);
  }
  if (loss.top_k == 0) return {joined};
  const Value order = joined.builder().add("ArgSort", {joined}, {{"descending", int64_t{1}}})[0];
  const Value classes = ops::narrow(order, -1, 0, loss.top_k);
  return {ops::gather_elements(joined, classes, -1), classes};
}

Value distillation_values(const Loss& loss, const LossInputs& inputs) {
  const Value& x = inputs.prediction;
  const Value& target = inputs.target[0];
  // The square of the temperature keeps the gradient's size as the temperature changes.
  const double scale = static_cast<double>(loss.temperature) * loss.temperature;
  if (loss.kind == Kind::kd) return kd(loss, x, inputs.target) * scale;
  if (loss.kind == Kind::dkd) return dkd(loss, x, target, inputs.items) * scale;
  if (loss.kind == Kind::dist) return dist(loss, x, target) * scale;
  if (loss.kind == Kind::rkd) return rkd(loss, x, target);
  if (loss.kind == Kind::nopeek) return nopeek(x, target);
  return loss.kind == Kind::attention ? attention(x, target) : compare_features(loss, inputs, target);
}

}  // namespace baton
