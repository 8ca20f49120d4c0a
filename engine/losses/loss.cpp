#include "baton/engine/losses/loss.h"

#include <cmath>

#include "baton/engine/base/setting.h"
#include "baton/engine/ops/ops.h"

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
int64_t choose_class_axis(const Loss& loss, const Shape& prediction, const Shape& target) {
  const int64_t rank = std::ssize(prediction);
  if (loss.class_axis <= -rank || loss.class_axis >= rank) {
    throw error(Code::shape, "'class_axis' is {}, but the prediction is {}", loss.class_axis,
                to_string(prediction));
  }
  if (loss.class_axis != 0) return (loss.class_axis + rank) % rank;
  return rank > 2 && !alike(without_axis(prediction, rank - 1), target) &&
                 alike(without_axis(prediction, 1), target)
             ? 1
             : rank - 1;
}

void fit_cross_entropy(Loss& loss, const TensorType& prediction, const TensorType& target) {
  loss.class_axis = choose_class_axis(loss, prediction.shape, target.shape);
  loss.classes = prediction.shape[loss.class_axis];
  if (prediction.shape.size() < 2 || loss.classes < 2) {
    throw error(Code::shape, "needs scores for two or more classes, but the prediction is {}",
                to_string(prediction.shape))
        .hint("for one score that says yes or no, use binary_cross_entropy");
  }
  const Shape rows = without_axis(prediction.shape, loss.class_axis);
  loss.takes_labels = alike(rows, target.shape);
  loss.items_per_sample = element_count(rows) / rows[0];
  if (!loss.takes_labels && target.shape != prediction.shape) {
    throw error(
        Code::shape,
        "the prediction is {}, so the target must be labels of {} or probabilities of {}, but it is {}",
        to_string(prediction.shape), to_string(rows), to_string(prediction.shape), to_string(target.shape))
        .hint("the last layer must give one score for each class; a missing 'flatten' also causes this");
  }
  if (loss.takes_labels && !loss.target.is_field)
    throw error(Code::value, "class labels must come from a data field");
}

void check_probabilities(const Field& target) {
  for (int64_t i = 0, count = target.values.elements(); i < count; ++i) {
    const double value = target.values.at(i);
    if (value >= 0 && value <= 1) continue;
    throw error(Code::data,
                "{} has {} in sample {}, but a target with a value for each class holds probabilities",
                target.file.string(), value, i / target.batch_type(1).elements())
        .at(target.where)
        .hint("apply a softmax to scores first");
  }
}

Value as_rows(const Loss& loss, const Value& x) {
  return ops::reshape(ops::move_axis(x, loss.class_axis, -1), {x.elements() / loss.classes, loss.classes});
}
Value as_labels(const Value& target) {
  return ops::reshape(ops::cast(target, DType::i64), {target.elements()});
}
Value total(const Value& x) { return ops::sum_to(ops::reshape(x, {x.elements()}), {}); }

Value fixed_floats(const Value& target) {
  return target.builder().add("StopGradient", {ops::cast(target, DType::f32)})[0];
}

Value cross_entropy(const Loss& loss, const Value& prediction, const Value& target) {
  if (loss.takes_labels) {
    return prediction.builder().add("CrossEntropy", {as_rows(loss, prediction), as_labels(target)},
                                    {{"ignore", loss.ignored_label}, {"smoothing", loss.label_smoothing}})[0];
  }
  const Value smoothed = (fixed_floats(target) * (1 - loss.label_smoothing)) +
                         (loss.label_smoothing / static_cast<double>(loss.classes));
  return -(ops::softmax(prediction, loss.class_axis, true) * smoothed);
}

/// Zero where the label is the ignored one.
Value counted(const Loss& loss, const Value& values, const Value& labels) {
  if (!loss.takes_labels) return values;
  return ops::where(ops::equal(labels, ops::scalar(labels, static_cast<double>(loss.ignored_label))),
                    ops::scalar(values, 0), values);
}

Value binary_cross_entropy(const Loss& loss, const Value& score, const Value& target) {
  const Value smoothed = (target * (1 - loss.label_smoothing)) + (loss.label_smoothing / 2);
  return counted(loss, ops::softplus(score) - (score * smoothed), target);
}

}  // namespace

Loss read_loss(Setting& setting) {
  Loss loss;
  const std::string type = setting.type({"cross_entropy", "binary_cross_entropy", "mse"},
                                        {"kd", "dkd", "dist", "hint", "attention", "rkd", "cosine"});
  Names keys = {"type", "name", "weight", "prediction", "target"};
  if (type == "cross_entropy") {
    keys.emplace_back("class_axis");
    const Setting* axis = setting.find("class_axis");
    if (axis != nullptr) loss.class_axis = axis->integer({});
    if (axis != nullptr && loss.class_axis == 0) throw axis->fault(Code::value, "axis 0 is the batch");
  }
  if (type != "mse") {
    if (type == "binary_cross_entropy") loss.kind = Loss::Kind::binary_cross_entropy;
    keys.insert(keys.end(), {"label_smoothing", "ignore_label"});
    loss.label_smoothing = static_cast<float>(setting.get("label_smoothing", 0).number(kFraction));
    loss.ignored_label = setting.get("ignore_label", loss.ignored_label).integer({});
  } else {
    loss.kind = Loss::Kind::mse;
  }
  setting.allow(keys, {"ramp_epochs"});
  loss.name = setting.get("name", type).text();
  loss.weight = setting.get("weight", 1).number(kNonNegative);
  return loss;
}

void fit_loss(Loss& loss, const TensorType& prediction, const TensorType& target) {
  if (prediction.dtype != DType::f32 || prediction.shape.empty() || prediction.elements() == 0) {
    throw error(Code::shape, "the prediction must be floats with a row for each sample, but is {}",
                to_string(prediction));
  }
  if (loss.kind == Loss::Kind::cross_entropy) return fit_cross_entropy(loss, prediction, target);
  if (!alike(prediction.shape, target.shape)) {
    throw error(Code::shape, "the prediction is {}, but the target is {}", to_string(prediction.shape),
                to_string(target.shape));
  }
  loss.items_per_sample = prediction.elements() / prediction.shape[0];
  if (loss.kind != Loss::Kind::binary_cross_entropy) return;
  loss.classes = 2;
  loss.takes_labels = loss.target.is_field;
}

void check_labels(const Loss& loss, const Field& labels, const std::string& last_layer) {
  if (loss.kind == Loss::Kind::mse) return;
  if (!loss.takes_labels) return check_probabilities(labels);
  bool any_counts = false;
  const int64_t count = labels.values.elements();
  for (int64_t i = 0; i < count; ++i) {
    const double label = labels.values.at(i);
    if (label == static_cast<double>(loss.ignored_label)) continue;
    any_counts = true;
    if (loss.kind == Loss::Kind::binary_cross_entropy) {
      if (label >= 0 && label <= 1) continue;
      throw error(Code::data, "{} has the label {} in sample {}, but binary_cross_entropy takes 0 to 1",
                  labels.file.string(), label, i / loss.items_per_sample)
          .at(labels.where);
    }
    if (label >= 0 && label < static_cast<double>(loss.classes) && label == std::floor(label)) continue;
    throw error(Code::data, "{} has the label {} in sample {}, but {} gives {} classes, 0 to {}",
                labels.file.string(), label, i / loss.items_per_sample, last_layer, loss.classes,
                loss.classes - 1)
        .at(labels.where)
        .hint("labels are whole numbers from 0, and the last layer needs one unit for each class");
  }
  if (!any_counts)
    throw error(Code::data, "every label in {} is {}, which is ignored", labels.file.string(),
                loss.ignored_label)
        .at(labels.where);
}

double loss_count(const Loss& loss, const Dataset& data, std::span<const int64_t> rows) {
  int64_t count = std::ssize(rows) * loss.items_per_sample;
  if (loss.takes_labels) {
    const Tensor& labels = data.find(loss.target.name)->values;
    for (const int64_t row : rows) {
      for (int64_t i = row * loss.items_per_sample; i < (row + 1) * loss.items_per_sample; ++i) {
        count -= labels.at(i) == static_cast<double>(loss.ignored_label) ? 1 : 0;
      }
    }
  }
  return static_cast<double>(count);
}

Value loss_sum(const Loss& loss, const Value& prediction, const Value& target) {
  if (loss.kind == Loss::Kind::cross_entropy) return total(cross_entropy(loss, prediction, target));
  const Value wanted = ops::reshape(fixed_floats(target), prediction.shape());
  if (loss.kind == Loss::Kind::binary_cross_entropy)
    return total(binary_cross_entropy(loss, prediction, wanted));
  const Value difference = prediction - wanted;
  return total(difference * difference);
}

Value correct_count(const Loss& loss, const Value& prediction, const Value& target) {
  if (loss.kind == Loss::Kind::binary_cross_entropy) {
    const Value wanted = ops::reshape(fixed_floats(target), prediction.shape());
    const Value answers = ops::less(ops::scalar(prediction, 0), prediction);
    const Value right = ops::equal(answers, ops::less(ops::scalar(wanted, 0.5), wanted));
    return total(counted(loss, ops::cast(right, DType::f32), wanted));
  }
  const Value answers = as_labels(ops::arg_max(prediction, loss.class_axis));
  const Value labels = as_labels(loss.takes_labels ? target : ops::arg_max(target, loss.class_axis));
  return total(counted(loss, ops::cast(ops::equal(answers, labels), DType::f32), labels));
}

}  // namespace baton
