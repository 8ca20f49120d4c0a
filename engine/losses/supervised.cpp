#include "baton/engine/losses/supervised.h"

#include <cmath>
#include "baton/engine/losses/distillation.h"
#include "baton/engine/losses/items.h"
#include "baton/engine/losses/soft_targets.h"

namespace baton {
namespace {

/// Tools disagree on whether one value for each sample is [N] or [N, 1], so axes of size 1 are not compared.
bool alike(Shape a, Shape b) {
  std::erase(a, 1);
  std::erase(b, 1);
  return a == b;
}

Shape without_axis(Shape shape, int64_t axis) {
  shape.erase(shape.begin() + axis);
  return shape;
}

/// The stated axis, or the last, or else axis 1 where only that fits the labels, as in segmentation.
int64_t choose_class_axis(int64_t stated, const Shape& prediction, const Shape& target) {
  const int64_t rank = std::ssize(prediction);
  if (stated <= -rank || stated >= rank) {
    throw error(Code::shape, "'class_axis' is {}, but the prediction is {}", stated, to_string(prediction));
  }
  if (stated != 0) return (stated + rank) % rank;
  return rank > 2 && !alike(without_axis(prediction, rank - 1), target) &&
                 alike(without_axis(prediction, 1), target)
             ? 1
             : rank - 1;
}

/// Reads what every term that takes labels has. Weights by name are for the reader of the experiment.
void read_label_options(Loss& loss, Setting& setting, Names& keys) {
  keys.insert(keys.end(), {"ignore_label", "class_weights"});
  loss.skipped_value = setting.get("ignore_label", loss.skipped_value).integer({});
  const Setting* weights = setting.find("class_weights");
  if (weights == nullptr || !weights->is_list()) return;
  for (const Setting& weight : weights->children())
    loss.class_weights.push_back(static_cast<float>(weight.number(kNonNegative)));
}

void read_class_axis(Loss& loss, Setting& setting, Names& keys) {
  keys.emplace_back("class_axis");
  const Setting* axis = setting.find("class_axis");
  if (axis == nullptr) return;
  loss.class_axis = axis->integer({});
  if (loss.class_axis == 0) throw axis->fault(Code::value, "axis 0 is the batch");
}

float read_smoothing(Setting& setting, Names& keys) {
  return static_cast<float>(read_option(setting, keys, "label_smoothing", 0).number(kFraction));
}

Value class_weights_of(const Loss& loss, const Value& beside) {
  return beside.builder().constant(Tensor::floats({std::ssize(loss.class_weights)}, loss.class_weights));
}

/// Each item's value times the weight of its label.
Value weighted_by_label(const Loss& loss, const Value& values, const Value& target) {
  if (loss.class_weights.empty()) return values;
  const Value labels = ops::reshape(as_labels(target), values.shape());
  const Value known = ops::where(skipped_items(loss, labels, labels.shape()), ops::scalar(labels, 0), labels);
  return values * ops::gather(class_weights_of(loss, values), known, 0);
}

/// For each item, minus the log-probability of its label.
Value label_surprise(const Loss& loss, const LossInputs& inputs, float smoothing) {
  return inputs.prediction.builder().add("CrossEntropy",
                                         {as_rows(loss, inputs.prediction), as_labels(inputs.target[0])},
                                         {{"ignore", loss.skipped_value}, {"smoothing", smoothing}})[0];
}

/// The shares of a binary term that a yes and a no would have, by their weights.
Value binary_surprise(const Loss& loss, const Value& logits, const Value& wanted) {
  if (loss.class_weights.empty()) {
    const Value smooth_maximum = ops::softplus(logits);
    return smooth_maximum - (logits * wanted);
  }
  const Value of_no = ops::softplus(logits) * (1 - wanted) * loss.class_weights[0];
  return of_no + (ops::softplus(-logits) * wanted * loss.class_weights[1]);
}

/// The targets of a binary term as floats, with 0 for those that do not count.
Value binary_targets(const Loss& loss, const LossInputs& inputs) {
  const Value wanted = ops::reshape(with_detached_target(inputs).target[0], inputs.prediction.shape());
  if (!inputs.items) return wanted;
  return ops::where(skipped_items(loss, inputs.items, wanted.shape()), ops::scalar(wanted, 0), wanted);
}

/// For a term that has one target value for each value of the prediction.
void fit_elementwise(Loss& loss, const TensorType& prediction, const TensorType& target) {
  if (!alike(prediction.shape, target.shape)) {
    throw error(Code::shape, "the prediction is {}, but the target is {}", to_string(prediction.shape),
                to_string(target.shape));
  }
  loss.items_per_sample = prediction.elements() / prediction.shape[0];
}

/// With an adapter or a mask, `mse` compares features as `hint` does. Otherwise it takes any two tensors of
/// one shape, such as a number for each sample.
bool mse_compares_features(const Loss& loss) {
  return !loss.takes_labels && (loss.adapter() != nullptr || !loss.item_field.empty());
}

Value errors_of(const LossInputs& inputs) {
  return inputs.prediction - ops::reshape(inputs.target[0], inputs.prediction.shape());
}

}  // namespace

void read_cross_entropy(Loss& loss, Setting& setting, Names& keys) {
  read_class_axis(loss, setting, keys);
  loss.options = CrossEntropyOptions{.label_smoothing = read_smoothing(setting, keys)};
  read_label_options(loss, setting, keys);
}

void fit_cross_entropy(Loss& loss, const TensorType& prediction, const TensorType& target) {
  int64_t& class_axis = loss.class_axis;
  class_axis = choose_class_axis(class_axis, prediction.shape, target.shape);
  loss.classes = prediction.shape[class_axis];
  if (prediction.shape.size() < 2 || loss.classes < 2) {
    throw error(Code::shape, "needs scores for two or more classes, but the prediction is {}",
                to_string(prediction.shape))
        .hint("for one score that says yes or no, use binary_cross_entropy");
  }
  const Shape rows = without_axis(prediction.shape, class_axis);
  loss.takes_labels = alike(rows, target.shape);
  loss.items_per_sample = element_count(rows) / rows[0];
  if (!loss.takes_labels && target.shape != prediction.shape) {
    throw error(
        Code::shape,
        "the prediction is {}, so the target must be labels of {} or probabilities of {}, but it is {}",
        to_string(prediction.shape), to_string(rows), to_string(prediction.shape), to_string(target.shape))
        .hint("the last layer must give one score for each class; a missing 'flatten' also causes this");
  }
  if (loss.takes_labels && !loss.targets[0].tensor.is_field)
    throw error(Code::value, "class labels must come from a data field");
  if (loss.takes_labels) loss.item_field = loss.targets[0].tensor.name;
}

Value cross_entropy_sum(const Loss& loss, const LossInputs& inputs) {
  const float smoothing = std::get<CrossEntropyOptions>(loss.options).label_smoothing;
  if (inputs.head.values) return sum_of_all(weighted_by_label(loss, inputs.head.values, inputs.target[0]));
  if (loss.takes_labels && (smoothing == 0 || loss.class_weights.empty()))
    return sum_of_all(weighted_by_label(loss, label_surprise(loss, inputs, smoothing), inputs.target[0]));
  const int64_t rank = inputs.prediction.rank();
  Value surprises = -ops::softmax(inputs.prediction, loss.class_axis, true);
  if (!loss.class_weights.empty())
    surprises = surprises * ops::along(class_weights_of(loss, surprises), loss.class_axis, rank);
  const double even_share = smoothing / static_cast<double>(loss.classes);
  if (!loss.takes_labels)
    return sum_of_all(surprises * ((with_detached_target(inputs).target[0] * (1 - smoothing)) + even_share));
  const Value of_labels =
      sum_of_all(weighted_by_label(loss, label_surprise(loss, inputs, 0), inputs.target[0])) *
      (1 - smoothing);
  return of_labels + (counted_total(loss, ops::sum(surprises, {loss.class_axis}), inputs.items) * even_share);
}

void read_binary_cross_entropy(Loss& loss, Setting& setting, Names& keys) {
  loss.options = BinaryCrossEntropyOptions{.label_smoothing = read_smoothing(setting, keys)};
  read_label_options(loss, setting, keys);
}

void fit_binary_cross_entropy(Loss& loss, const TensorType& prediction, const TensorType& target) {
  fit_elementwise(loss, prediction, target);
  loss.classes = 2;
  loss.is_binary = true;
  loss.takes_labels = loss.targets[0].tensor.is_field;
  if (loss.takes_labels) loss.item_field = loss.targets[0].tensor.name;
}

Value binary_cross_entropy_sum(const Loss& loss, const LossInputs& inputs) {
  const float smoothing = std::get<BinaryCrossEntropyOptions>(loss.options).label_smoothing;
  const Value& prediction = inputs.prediction;
  const Value wanted = ops::reshape(with_detached_target(inputs).target[0], prediction.shape());
  const Value smoothed = (wanted * (1 - smoothing)) + (smoothing / 2);
  return counted_total(loss, binary_surprise(loss, prediction, smoothed), inputs.items);
}

void fit_labels(Loss& loss, const TensorType& prediction, const TensorType& target) {
  if (alike(prediction.shape, target.shape)) {
    fit_binary_cross_entropy(loss, prediction, target);
  } else {
    fit_cross_entropy(loss, prediction, target);
  }
}

void read_focal(Loss& loss, Setting& setting, Names& keys) {
  read_class_axis(loss, setting, keys);
  loss.options = FocalOptions{
      .gamma = static_cast<float>(read_option(setting, keys, "gamma", 2).number({.low = 0, .high = 20}))};
  read_label_options(loss, setting, keys);
}

Value focal_sum(const Loss& loss, const LossInputs& inputs) {
  // The limit keeps the slope finite where the label is certain.
  const auto focus = [&](const Value& miss) {
    return ops::exp(ops::log(ops::clip(miss, 1e-12F, INFINITY)) * std::get<FocalOptions>(loss.options).gamma);
  };
  if (!loss.is_binary) {
    const Value surprise = label_surprise(loss, inputs, 0);
    return sum_of_all(weighted_by_label(loss, surprise * focus(1 - ops::exp(-surprise)), inputs.target[0]));
  }
  const Value wanted = binary_targets(loss, inputs);
  const Value missed_yes = ops::map("Sigmoid", {-inputs.prediction}) * wanted;
  const Value factor = focus(missed_yes + (ops::map("Sigmoid", {inputs.prediction}) * (1 - wanted)));
  return counted_total(loss, binary_surprise(loss, inputs.prediction, wanted) * factor, inputs.items);
}

void read_dice(Loss& loss, Setting& setting, Names& keys) {
  read_class_axis(loss, setting, keys);
  loss.options =
      DiceOptions{.smooth = static_cast<float>(read_option(setting, keys, "smooth", 1).number(kPositive))};
  read_label_options(loss, setting, keys);
}

Value dice_sum(const Loss& loss, const LossInputs& inputs) {
  const Value& logits = inputs.prediction;
  const int64_t samples = logits.dim(0);
  // Each is [samples, pixels, classes], where a binary term has a mask for each channel in place of classes.
  Value chances;
  Value wanted;
  Value counts;
  if (loss.is_binary) {
    const int64_t channels = logits.rank() > 3 ? logits.dim(1) : 1;
    const auto by_channel = [&](const Value& x) {
      return ops::swap_last(ops::reshape(x, {samples, channels, logits.elements() / samples / channels}));
    };
    chances = by_channel(ops::map("Sigmoid", {logits}));
    wanted = by_channel(binary_targets(loss, inputs));
    counts = inputs.items ? by_channel(1 - as_floats(skipped_items(loss, inputs.items, logits.shape())))
                          : ops::expand(ops::scalar(chances, 1), chances.shape());
  } else {
    const Shape pixels = {samples, logits.elements() / samples / loss.classes, 1};
    chances = ops::softmax(ops::reshape(as_rows(loss, logits), {samples, pixels[1], loss.classes}), -1);
    counts = 1 - as_floats(skipped_items(loss, inputs.items, pixels));
    wanted = counts * as_floats(ops::equal(ops::reshape(as_labels(inputs.target[0]), pixels),
                                           ops::integers(logits.builder(), ops::count_to(loss.classes))));
  }
  const float smooth = std::get<DiceOptions>(loss.options).smooth;
  const Value overlap = (ops::sum(chances * wanted, {1}) * 2) + smooth;
  Value losses = 1 - (overlap / (ops::sum((chances * counts) + wanted, {1}) + smooth));
  if (!loss.class_weights.empty()) {
    const Value weights = class_weights_of(loss, losses);
    losses = losses * (weights / ops::mean(weights, {0}));
  }
  // The term's count is that of the pixels, so a sample weighs as much as it has labels.
  return sum_of_all(ops::mean(losses, {2}) * ops::sum(counts, {1, 2}));
}

void fit_regression(Loss& loss, const TensorType& prediction, const TensorType& target) {
  fit_elementwise(loss, prediction, target);
  const TensorName& source = loss.targets[0].tensor;
  loss.takes_labels = source.is_field && source.name == kLabelField;
  if (loss.takes_labels) loss.item_field = source.name;
}

Value l1_values(const Loss& /*loss*/, const LossInputs& inputs) { return ops::abs(errors_of(inputs)); }

void read_huber(Loss& loss, Setting& setting, Names& keys) {
  keys.emplace_back("delta");
  loss.options = HuberOptions{.delta = static_cast<float>(setting.get("delta", 1).number(kPositive))};
}

Value huber_values(const Loss& loss, const LossInputs& inputs) {
  const float delta = std::get<HuberOptions>(loss.options).delta;
  const Value size = l1_values(loss, inputs);
  return ops::where(ops::less(size, ops::scalar(size, delta)), size * size * 0.5,
                    (size - (delta / 2)) * delta);
}

void fit_mse(Loss& loss, const TensorType& prediction, const TensorType& target) {
  if (mse_compares_features(loss)) {
    fit_features(loss, prediction, target);
  } else {
    fit_regression(loss, prediction, target);
  }
}

Value mse_sum(const Loss& loss, const LossInputs& inputs) {
  const LossInputs detached = with_detached_target(inputs);
  if (mse_compares_features(loss)) return counted_total(loss, hint_values(loss, detached), inputs.items);
  const Value errors = errors_of(detached);
  return counted_total(loss, errors * errors, inputs.items);
}

}  // namespace baton
