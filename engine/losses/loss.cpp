#include "baton/engine/losses/loss.h"

#include <cmath>

#include <algorithm>
#include "baton/engine/base/setting.h"
#include "baton/engine/graph/primitive.h"
#include "baton/engine/losses/detection.h"
#include "baton/engine/losses/distillation.h"
#include "baton/engine/ops/boxes.h"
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
  if (loss.takes_labels && !loss.targets[0].tensor.is_field)
    throw error(Code::value, "class labels must come from a data field");
}

void check_probabilities(const Field& target) {
  target.for_each_value([&](double value, int64_t sample) {
    if (value >= 0 && value <= 1) return;
    throw error(Code::data,
                "{} has {} in sample {}, but a target with a value for each class holds probabilities",
                target.file.string(), value, sample)
        .at(target.where)
        .hint(value == kNoLabel ? "with 'labelled' or 'unlabelled', give class numbers instead"
                                : "apply a softmax to scores first");
  });
}

Value as_rows(const Loss& loss, const Value& x) {
  return ops::reshape(ops::move_axis(x, loss.class_axis, -1), {x.elements() / loss.classes, loss.classes});
}
Value as_labels(const Value& target) {
  return ops::reshape(ops::cast(target, DType::i64), {target.elements()});
}
Value total(const Value& x) { return ops::sum_to(ops::reshape(x, {x.elements()}), {}); }

Value floats(const Value& x) { return ops::cast(x, DType::f32); }

Value cross_entropy(const Loss& loss, const Value& prediction, const Value& target) {
  if (loss.takes_labels) {
    return prediction.builder().add("CrossEntropy", {as_rows(loss, prediction), as_labels(target)},
                                    {{"ignore", loss.skipped_value}, {"smoothing", loss.label_smoothing}})[0];
  }
  const Value smoothed = (floats(target) * (1 - loss.label_smoothing)) +
                         (loss.label_smoothing / static_cast<double>(loss.classes));
  return -(ops::softmax(prediction, loss.class_axis, true) * smoothed);
}

/// The sum over the items that count.
Value counted_total(const Loss& loss, const Value& values, const Value& items) {
  if (!items) return total(values);
  const Value marks = ops::reshape(floats(items), values.shape());
  return total(ops::where(ops::equal(marks, ops::scalar(marks, static_cast<double>(loss.skipped_value))),
                          ops::scalar(values, 0), values));
}

/// Plain `mse` takes any two tensors of one shape, such as a number for each sample.
bool distils(const Loss& loss) {
  return loss.kind > Loss::Kind::multibox ||
         (loss.kind == Loss::Kind::mse && !loss.takes_labels && (loss.adapts || !loss.item_field.empty()));
}

void check_classes(const Loss& loss, const Field& labels, const std::string& last_layer) {
  const bool binary = loss.kind == Loss::Kind::binary_cross_entropy;
  bool any_counts = false;
  const Names& names = labels.encoding.names;
  if (std::ssize(names) > loss.classes)
    throw error(Code::data, "{} has {} classes, {}, but {} gives {}", labels.file.string(), names.size(),
                quoted_list(names, 12), last_layer, loss.classes)
        .at(labels.where)
        .hint("the last layer needs one unit for each class");
  labels.for_each_value([&](double label, int64_t sample) {
    if (label == static_cast<double>(loss.skipped_value)) return;
    any_counts = true;
    if (label >= 0 &&
        (binary ? label <= 1 : label < static_cast<double>(loss.classes) && label == std::floor(label)))
      return;
    const std::string found =
        fmt::format("{} has the label {} in sample {}", labels.file.string(), label, sample);
    if (binary) throw error(Code::data, "{}, but binary_cross_entropy takes 0 to 1", found).at(labels.where);
    throw error(Code::data, "{}, but {} gives {} classes, 0 to {}", found, last_layer, loss.classes,
                loss.classes - 1)
        .at(labels.where)
        .hint(labels.encoding.kind == Encoding::Kind::table
                  ? "to take the numbers as names of classes, list the column under 'categories'; to predict "
                    "them, use the loss mse"
                  : "labels are whole numbers from 0, and the last layer needs one unit for each class");
  });
  if (any_counts || loss.is_probe) return;
  throw error(Code::data, "every label in {} is {}, which means none, but the loss '{}' needs some",
              labels.file.string(), loss.skipped_value, loss.name)
      .at(labels.where);
}

void check_boxes(const Loss& loss, const Field& boxes, const std::string& last_layer) {
  auto classes = static_cast<double>(boxes.encoding.names.size());
  int64_t index = 0;
  if (classes == 0)
    boxes.for_each_value([&](double value, int64_t /*sample*/) {
      classes = std::max(classes, index++ % kBoxWidth == 0 ? value + 1 : 0);
    });
  if (classes > static_cast<double>(loss.box_classes))
    throw error(Code::data, "{} has {} classes, but {} has {}", boxes.file.string(), classes, last_layer,
                loss.box_classes)
        .at(boxes.where);
}

Value class_answers(const Loss& loss, const Value& prediction) {
  return as_labels(loss.kind == Loss::Kind::binary_cross_entropy
                       ? ops::less(ops::scalar(prediction, 0), prediction)
                       : ops::arg_max(prediction, loss.class_axis == 0 ? -1 : loss.class_axis));
}

Value right_answers(const Loss& loss, const Values& target) {
  if (loss.kind == Loss::Kind::binary_cross_entropy)
    return as_labels(ops::less(ops::scalar(floats(target[0]), 0.5), floats(target[0])));
  if (target.size() > 1) return as_labels(ops::narrow(target[1], -1, 0, 1));
  return loss.takes_labels ? as_labels(target[0]) : class_answers(loss, target[0]);
}

/// 1 where fewer than k other classes score as high as the label.
Value in_top(const Loss& loss, const Value& prediction, const Value& target) {
  const Value rows = as_rows(loss, prediction);
  const Value labels = ops::reshape(as_labels(target), {rows.dim(0), 1});
  const Value none = ops::equal(labels, ops::scalar(labels, static_cast<double>(loss.skipped_value)));
  const Value own = ops::gather_elements(rows, ops::where(none, ops::scalar(labels, 0), labels), 1);
  const Value below = ops::sum(floats(ops::less(rows, own)), {1});
  return floats(
      ops::less(ops::scalar(below, static_cast<double>(loss.classes - loss.scored_top - 1)), below));
}

}  // namespace

Loss read_loss(Setting& setting) {
  const Names types = {"cross_entropy",
                       "binary_cross_entropy",
                       "mse",
                       "multibox",
                       "kd",
                       "dkd",
                       "dist",
                       "hint",
                       "attention",
                       "rkd",
                       "cosine",
                       "nopeek"};
  Loss loss{static_cast<Loss::Kind>(std::ranges::find(types, setting.type(types)) - types.begin())};
  Names keys = {"type", "name", "weight", "ramp_epochs", "prediction", "target"};
  if (loss.kind == Loss::Kind::cross_entropy) {
    keys.emplace_back("class_axis");
    const Setting* axis = setting.find("class_axis");
    if (axis != nullptr) loss.class_axis = axis->integer({});
    if (axis != nullptr && loss.class_axis == 0) throw axis->fault(Code::value, "axis 0 is the batch");
  }
  if (loss.kind < Loss::Kind::mse) {
    keys.insert(keys.end(), {"label_smoothing", "ignore_label"});
    loss.label_smoothing = static_cast<float>(setting.get("label_smoothing", 0).number(kFraction));
    loss.skipped_value = setting.get("ignore_label", loss.skipped_value).integer({});
  } else if (loss.kind == Loss::Kind::multibox) {
    keys.insert(keys.end(), {"overlap", "negative_ratio"});
    loss.overlap = static_cast<float>(setting.get("overlap", 0.5).number(kFraction));
    loss.negative_ratio =
        static_cast<float>(setting.get("negative_ratio", 3).number({.low = 0, .high = 1e4}));
  } else {
    read_distillation(loss, setting, keys);
  }
  setting.allow(keys);
  loss.weight = setting.get("weight", 1).number(kNonNegative);
  loss.ramp_epochs = setting.get("ramp_epochs", 0).number(kNonNegative);
  return loss;
}

void fit_loss(Loss& loss, const TensorType& prediction, const TensorType& target) {
  if (prediction.dtype != DType::f32 || prediction.shape.empty() || prediction.elements() == 0) {
    throw error(Code::shape, "the prediction must be floats with a row for each sample, but is {}",
                to_string(prediction));
  }
  if (distils(loss)) return fit_distillation(loss, prediction, target);
  if (loss.kind == Loss::Kind::multibox) {
    find_primitive("MultiboxTarget").infer({{prediction, target}, {}});
    loss.items_per_sample = 1;
    loss.box_classes = prediction.shape[2] - kPriorTail - 1;
  } else if (loss.kind == Loss::Kind::cross_entropy) {
    fit_cross_entropy(loss, prediction, target);
  } else if (alike(prediction.shape, target.shape)) {
    loss.items_per_sample = prediction.elements() / prediction.shape[0];
  } else {
    throw error(Code::shape, "the prediction is {}, but the target is {}", to_string(prediction.shape),
                to_string(target.shape));
  }
  if (loss.kind == Loss::Kind::binary_cross_entropy) {
    loss.classes = 2;
    loss.takes_labels = loss.targets[0].tensor.is_field;
  }
  if (loss.kind == Loss::Kind::mse)
    loss.takes_labels = loss.targets[0].tensor.is_field && loss.targets[0].tensor.name == kLabelField;
  if (loss.takes_labels) loss.item_field = loss.targets[0].tensor.name;
}

void check_labels(const Loss& loss, const Dataset& data, const std::string& last_layer) {
  if (data.samples() == 0) return;
  if (loss.item_field.empty()) {
    if (loss.is_supervised() && loss.kind == Loss::Kind::cross_entropy)
      check_probabilities(*data.find(loss.targets[0].tensor.name));
    if (loss.is_supervised() && loss.kind == Loss::Kind::multibox)
      check_boxes(loss, *data.find(loss.targets[0].tensor.name), last_layer);
    return;
  }
  const Field& items = *data.find(loss.item_field);
  if (items.batch_type(1).elements() != loss.items_per_sample) {
    throw error(Code::shape, "the loss '{}' needs {} value(s) of '{}' for each sample, but {} is {}",
                loss.name, loss.items_per_sample, items.name, items.file.string(),
                to_string(items.values.shape()))
        .at(items.where);
  }
  if (items.is_here() && loss.kind != Loss::Kind::mse && (loss.takes_labels || loss.kind == Loss::Kind::dkd))
    check_classes(loss, items, last_layer);
}

double loss_count(const Loss& loss, const Dataset& data, std::span<const int64_t> rows, const Draw& draw) {
  int64_t count = std::ssize(rows) * loss.items_per_sample;
  if (loss.item_field.empty()) return static_cast<double>(count);
  const Tensor marks = data.find(loss.item_field)->gather(rows, draw);
  for (int64_t i = 0, all = count; i < all; ++i)
    count -= marks.at(i) == static_cast<double>(loss.skipped_value) ? 1 : 0;
  return static_cast<double>(count);
}

Value loss_sum(const Loss& loss, const LossInputs& given) {
  LossInputs inputs = given;
  const Value& prediction = inputs.prediction;
  Value& target = inputs.target[0];
  if (loss.kind == Loss::Kind::multibox) return multibox_sum(loss, prediction, target);
  if (loss.kind == Loss::Kind::cross_entropy && loss.takes_labels)
    return total(cross_entropy(loss, prediction, target));
  target = prediction.builder().add("StopGradient", {floats(target)})[0];
  if (distils(loss)) return counted_total(loss, distillation_values(loss, inputs), inputs.items);
  if (loss.kind == Loss::Kind::cross_entropy) return total(cross_entropy(loss, prediction, target));
  const Value wanted = ops::reshape(target, prediction.shape());
  if (loss.kind == Loss::Kind::mse) {
    const Value difference = prediction - wanted;
    return counted_total(loss, difference * difference, inputs.items);
  }
  const Value smoothed = (wanted * (1 - loss.label_smoothing)) + (loss.label_smoothing / 2);
  const Value smooth_maximum = ops::softplus(prediction);
  return counted_total(loss, smooth_maximum - (prediction * smoothed), inputs.items);
}

std::map<std::string, Value> score_sums(const Loss& loss, const LossInputs& inputs) {
  const Value& prediction = inputs.prediction;
  std::map<std::string, Value> values;
  if (loss.classes > 0)
    values["correct"] =
        floats(ops::equal(class_answers(loss, prediction), right_answers(loss, inputs.target)));
  if (loss.scored_top > 0) values["in_top"] = in_top(loss, prediction, inputs.target[0]);
  if (loss.has_absolute_error())
    values["absolute_error"] =
        ops::abs(prediction - ops::reshape(floats(inputs.target[0]), prediction.shape()));
  for (auto& entry : values) entry.second = counted_total(loss, entry.second, inputs.items);
  return values;
}

Value answers(const Loss& loss, const LossInputs& inputs) {
  if (loss.kind == Loss::Kind::multibox)
    return ops::concat({found_boxes(inputs.prediction), inputs.target[0]}, 1);
  const Value given = as_labels(inputs.target[0]);
  const Value labels =
      ops::where(ops::equal(given, ops::scalar(given, static_cast<double>(loss.skipped_value))),
                 ops::scalar(given, -1), right_answers(loss, inputs.target));
  return ops::concat({ops::reshape(labels, {labels.elements(), 1}),
                      ops::reshape(class_answers(loss, inputs.prediction), {labels.elements(), 1})},
                     1);
}

}  // namespace baton
