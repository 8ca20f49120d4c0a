#include "baton/engine/losses/supervised.h"

#include "baton/engine/losses/distillation.h"
#include "baton/engine/losses/items.h"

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

/// Reads the options that both cross-entropies have, and returns the label smoothing.
float read_label_options(Loss& loss, Setting& setting, Names& keys) {
  keys.insert(keys.end(), {"label_smoothing", "ignore_label"});
  const auto smoothing = static_cast<float>(setting.get("label_smoothing", 0).number(kFraction));
  loss.skipped_value = setting.get("ignore_label", loss.skipped_value).integer({});
  return smoothing;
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
  CrossEntropyOptions options;
  keys.emplace_back("class_axis");
  if (const Setting* axis = setting.find("class_axis")) {
    options.class_axis = axis->integer({});
    if (options.class_axis == 0) throw axis->fault(Code::value, "axis 0 is the batch");
  }
  options.label_smoothing = read_label_options(loss, setting, keys);
  loss.options = options;
}

void fit_cross_entropy(Loss& loss, const TensorType& prediction, const TensorType& target) {
  int64_t& class_axis = std::get<CrossEntropyOptions>(loss.options).class_axis;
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
  const auto& options = std::get<CrossEntropyOptions>(loss.options);
  const Value& prediction = inputs.prediction;
  if (!inputs.head.empty()) return sum_of_all(inputs.head[0]);
  if (loss.takes_labels) {
    return sum_of_all(prediction.builder().add(
        "CrossEntropy", {as_rows(loss, prediction), as_labels(inputs.target[0])},
        {{"ignore", loss.skipped_value}, {"smoothing", options.label_smoothing}})[0]);
  }
  const Value probabilities = with_detached_target(inputs).target[0];
  const Value smoothed = (as_floats(probabilities) * (1 - options.label_smoothing)) +
                         (options.label_smoothing / static_cast<double>(loss.classes));
  return sum_of_all(-(ops::softmax(prediction, options.class_axis, true) * smoothed));
}

void read_binary_cross_entropy(Loss& loss, Setting& setting, Names& keys) {
  loss.options = BinaryCrossEntropyOptions{.label_smoothing = read_label_options(loss, setting, keys)};
}

void fit_binary_cross_entropy(Loss& loss, const TensorType& prediction, const TensorType& target) {
  fit_elementwise(loss, prediction, target);
  loss.classes = 2;
  loss.takes_labels = loss.targets[0].tensor.is_field;
  if (loss.takes_labels) loss.item_field = loss.targets[0].tensor.name;
}

Value binary_cross_entropy_sum(const Loss& loss, const LossInputs& inputs) {
  const float smoothing = std::get<BinaryCrossEntropyOptions>(loss.options).label_smoothing;
  const Value& prediction = inputs.prediction;
  const Value wanted = ops::reshape(with_detached_target(inputs).target[0], prediction.shape());
  const Value smoothed = (wanted * (1 - smoothing)) + (smoothing / 2);
  const Value smooth_maximum = ops::softplus(prediction);
  return counted_total(loss, smooth_maximum - (prediction * smoothed), inputs.items);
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
