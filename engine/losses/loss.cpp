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

void fit_cross_entropy(Loss& loss, const TensorType& prediction, const TensorType& target) {
  if (prediction.shape.size() < 2 || prediction.shape.back() < 2) {
    throw error(Code::shape,
                "needs scores for two or more classes along the last axis, but the prediction is {}",
                to_string(prediction.shape));
  }
  const Shape rows(prediction.shape.begin(), prediction.shape.end() - 1);
  loss.classes = prediction.shape.back();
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

Value as_rows(const Loss& loss, const Value& x) {
  return ops::reshape(x, {x.elements() / loss.classes, loss.classes});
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
  return -(ops::softmax(prediction, -1, true) * smoothed);
}

}  // namespace

Loss read_loss(Setting& setting) {
  Loss loss;
  const std::string type =
      setting.type({"cross_entropy", "mse"}, {"kd", "dkd", "dist", "hint", "attention", "rkd", "cosine"});
  Names keys = {"type", "name", "weight", "prediction", "target"};
  if (type == "cross_entropy") {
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
}

void check_labels(const Loss& loss, const Field& labels, const std::string& last_layer) {
  if (!loss.takes_labels) return;
  const int64_t count = labels.values.elements();
  for (int64_t i = 0; i < count; ++i) {
    const double label = labels.values.at(i);
    if (label == static_cast<double>(loss.ignored_label)) continue;
    if (label >= 0 && label < static_cast<double>(loss.classes) && label == std::floor(label)) continue;
    throw error(Code::data, "{} has the label {} in sample {}, but {} gives {} classes, 0 to {}",
                labels.file.string(), label, i / loss.items_per_sample, last_layer, loss.classes,
                loss.classes - 1)
        .at(labels.where)
        .hint("labels are whole numbers from 0, and the last layer needs one unit for each class");
  }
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
  const Value difference = prediction - ops::reshape(fixed_floats(target), prediction.shape());
  return total(difference * difference);
}

Value correct_count(const Loss& loss, const Value& prediction, const Value& target) {
  const Value answers = as_labels(ops::arg_max(prediction, -1));
  const Value labels = as_labels(loss.takes_labels ? target : ops::arg_max(target, -1));
  const Value right = ops::cast(ops::map("Equal", {answers, labels}), DType::f32);
  if (!loss.takes_labels) return total(right);
  const Value ignored =
      ops::map("Equal", {labels, ops::scalar(labels, static_cast<double>(loss.ignored_label))});
  return total(ops::where(ignored, ops::scalar(right, 0), right));
}

}  // namespace baton
