#include "baton/engine/losses/loss.h"

#include <algorithm>
#include <cmath>

#include "baton/engine/losses/detection.h"
#include "baton/engine/losses/items.h"
#include "baton/engine/losses/soft_targets.h"
#include "baton/engine/primitives/boxes.h"
#include "baton/engine/primitives/ops.h"

namespace baton {
namespace {

void check_probabilities(const Field& target) {
  target.check_values([file = target.file.string(), where = target.where](double value, int64_t sample) {
    if (value >= 0 && value <= 1) return;
    throw error(Code::data,
                "{} has {} in sample {}, but a target with a value for each class holds probabilities", file,
                value, sample)
        .at(where)
        .hint(value == kNoLabel ? "with 'labelled' or 'unlabelled', give class numbers instead"
                                : "apply a softmax to scores first");
  });
}

/// Refuses a label that is no class. It holds copies, since it may be used as long as the run goes on.
struct LabelCheck {
  LabelCheck(const Loss& loss, const Field& labels, std::string layer)
      : file(labels.file.string()),
        where(labels.where),
        is_from_table(labels.encoding.kind == Encoding::Kind::table),
        loss_name(loss.traits().name),
        is_binary(loss.is_binary),
        classes(loss.classes),
        skipped(static_cast<double>(loss.skipped_value)),
        last_layer(std::move(layer)) {}

  void operator()(double label, int64_t sample) const {
    const bool is_class = label < static_cast<double>(classes) && label == std::floor(label);
    if (label == skipped || (label >= 0 && (is_binary ? label <= 1 : is_class))) return;
    const std::string found = fmt::format("{} has the label {} in sample {}", file, label, sample);
    if (is_binary) throw error(Code::data, "{}, but {} takes 0 to 1", found, loss_name).at(where);
    throw error(Code::data, "{}, but {} gives {} classes, 0 to {}", found, last_layer, classes, classes - 1)
        .at(where)
        .hint(is_from_table
                  ? "to take the numbers as names of classes, list the column under 'categories'; to predict "
                    "them, use the loss mse"
                  : "labels are whole numbers from 0, and the last layer needs one unit for each class");
  }

  std::string file;
  SourceLocation where;
  bool is_from_table;
  std::string loss_name;
  bool is_binary;
  int64_t classes;
  double skipped;
  std::string last_layer;
};

/// It reads no more samples than it must.
bool has_other_value(const Field& field, double value) {
  const Tensor sample(field.batch_type(1));
  for (int64_t row = 0; row < field.samples(); ++row) {
    field.read(row, {}, sample);
    for (int64_t at = 0; at < sample.elements(); ++at) {
      if (sample.at(at) != value) return true;
    }
  }
  return false;
}

void check_classes(const Loss& loss, const Field& labels, const std::string& last_layer) {
  const Names& names = labels.encoding.names;
  if (std::ssize(names) > loss.classes)
    throw error(Code::data, "{} has {} classes, {}, but {} gives {}", labels.file.string(), names.size(),
                quoted_list(names, 12), last_layer, loss.classes)
        .at(labels.where)
        .hint("the last layer needs one unit for each class");
  const LabelCheck check(loss, labels, last_layer);
  labels.check_values(check);
  if (loss.is_probe || has_other_value(labels, check.skipped)) return;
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
  const int64_t detected = std::get<MultiboxOptions>(loss.options).classes;
  if (classes <= static_cast<double>(detected)) return;
  const Names& names = boxes.encoding.names;
  throw error(Code::data, "{} has {} classes{}, but {} has {}", boxes.file.string(), classes,
              names.empty() ? "" : ", " + quoted_list(names, 12), last_layer, detected)
      .at(boxes.where)
      .hint(
          "give the layer as many 'classes'. If one has no box, as the parent category that Roboflow lists "
          "first, list only the others under 'classes' in the data block");
}

Value class_answers(const Loss& loss, const Value& prediction) {
  return as_labels(loss.is_binary ? ops::less(ops::scalar(prediction, 0), prediction)
                                  : ops::arg_max(prediction, class_axis_of(loss)));
}

Value predicted_classes(const Loss& loss, const LossInputs& inputs) {
  return inputs.head.values ? inputs.head.answers : class_answers(loss, inputs.prediction);
}

Value right_answers(const Loss& loss, const Values& target) {
  if (loss.is_binary)
    return as_labels(ops::less(ops::scalar(as_floats(target[0]), 0.5), as_floats(target[0])));
  if (target.size() > 1) return as_labels(ops::narrow(top_classes(loss, target).classes, -1, 0, 1));
  return loss.takes_labels ? as_labels(target[0]) : class_answers(loss, target[0]);
}

/// [items, listed scores], which rise with the probability of yes, or of each class. Unlike probabilities,
/// they do not all become 1 where the model is sure.
Value ranking_scores(const Loss& loss, const Value& prediction) {
  if (loss.is_binary) return ops::reshape(prediction, {prediction.elements(), 1});
  const Value rows = as_rows(loss, prediction);
  if (loss.classes > 2) return ops::softmax(rows, 1, true);
  const Value of_second = ops::narrow(rows, 1, 1, 1);
  return of_second - ops::narrow(rows, 1, 0, 1);
}

/// 1 where fewer than k other classes score as high as the label.
Value in_top(const Loss& loss, const Value& prediction, const Value& target) {
  const Value rows = as_rows(loss, prediction);
  const Value labels = ops::reshape(as_labels(target), {rows.dim(0), 1});
  const Value none = ops::equal(labels, ops::scalar(labels, static_cast<double>(loss.skipped_value)));
  const Value own = ops::gather_elements(rows, ops::where(none, ops::scalar(labels, 0), labels), 1);
  const Value below = ops::sum(as_floats(ops::less(rows, own)), {1});
  return as_floats(
      ops::less(ops::scalar(below, static_cast<double>(loss.classes - loss.scored_top() - 1)), below));
}

}  // namespace

bool Loss::is_supervised() const {
  const auto is_own = [&](const TensorName& tensor) {
    return tensor.is_field || tensor.model == prediction.model;
  };
  return !is_distillation() && (targets.empty() || targets[0].tensor.is_field) &&
         std::ranges::all_of(operands, is_own);
}

bool Loss::trains(std::string_view model) const {
  return !is_probe &&
         (prediction.model == model || std::ranges::count(operands, model, &TensorName::model) > 0);
}

std::vector<TensorName> Loss::tensors() const {
  std::vector<TensorName> names = {prediction};
  for (const Target& target : targets) names.push_back(target.tensor);
  names.insert(names.end(), operands.begin(), operands.end());
  return names;
}

Loss Loss::unweighted() const {
  Loss plain = *this;
  if (counts_class_weights()) plain.name += "/items";
  plain.class_weights.clear();
  return plain;
}

bool Loss::has_absolute_error() const {
  return traits().regresses && is_supervised() &&
         (takes_labels || (adapter() == nullptr && item_field.empty()));
}

int64_t Loss::scored_top() const {
  const auto* own = std::get_if<CrossEntropyOptions>(&options);
  return own == nullptr ? 0 : own->scored_top;
}

const LossAdapter* Loss::adapter() const {
  const auto* own = std::get_if<FeatureOptions>(&options);
  return own != nullptr && own->adapter ? &*own->adapter : nullptr;
}

LossAdapter* Loss::adapter() {
  auto* own = std::get_if<FeatureOptions>(&options);
  return own != nullptr && own->adapter ? &*own->adapter : nullptr;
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
  if (items.is_here() && loss.traits().items_are_classes) check_classes(loss, items, last_layer);
}

bool labels_repeat_input(const Loss& loss, const Dataset& data) {
  constexpr int64_t kRows = 8;
  if (loss.kind != Loss::Kind::cross_entropy || !loss.takes_labels || loss.items_per_sample < 2) return false;
  const Field* labels = data.find(loss.item_field);
  if (labels->name == kInputField) return true;
  const Ints rows = ops::count_to(std::min(kRows, data.samples()));
  return std::ranges::any_of(data.fields, [&](const Field& input) {
    if (&input == labels || !input.is_here() || !labels->is_here() ||
        input.values.shape() != labels->values.shape())
      return false;
    const Tensor given = input.gather(rows);
    const Tensor wanted = labels->gather(rows);
    std::set<double> tokens;
    for (int64_t at = 0; at < wanted.elements(); ++at) {
      if (wanted.at(at) == static_cast<double>(loss.skipped_value)) continue;
      if (wanted.at(at) != given.at(at)) return false;
      tokens.insert(wanted.at(at));
    }
    // A mask of ones may equal the labels of a few rows by chance.
    return tokens.size() > 2;
  });
}

double loss_count(const Loss& loss, const Dataset& data, std::span<const int64_t> rows, const Draw& draw) {
  if (loss.item_field.empty()) return static_cast<double>(std::ssize(rows) * loss.items_per_sample);
  return loss_count(loss, data.find(loss.item_field)->gather(rows, draw));
}

double loss_count(const Loss& loss, const Tensor& items) {
  double sum = 0;
  for (int64_t i = 0, count = items.elements(); i < count; ++i) {
    if (items.at(i) == static_cast<double>(loss.skipped_value)) continue;
    sum += loss.counts_class_weights() ? loss.class_weights.at(static_cast<size_t>(items.at(i))) : 1;
  }
  return sum;
}

std::map<std::string, Value> score_sums(const Loss& loss, const LossInputs& inputs) {
  const Value& prediction = inputs.prediction;
  std::map<std::string, Value> values;
  if (loss.classes > 0)
    values["correct"] =
        as_floats(ops::equal(predicted_classes(loss, inputs), right_answers(loss, inputs.target)));
  if (loss.scored_top() > 0)
    values["in_top"] = inputs.head.values ? inputs.head.in_top : in_top(loss, prediction, inputs.target[0]);

  if (loss.has_absolute_error())
    values["absolute_error"] =
        ops::abs(prediction - ops::reshape(as_floats(inputs.target[0]), prediction.shape()));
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
  const Shape column = {labels.elements(), 1};
  Values columns = {as_floats(ops::reshape(labels, column)),
                    as_floats(ops::reshape(predicted_classes(loss, inputs), column))};
  if (loss.listed_scores > 0) columns.push_back(ranking_scores(loss, inputs.prediction));
  return ops::concat(columns, 1);
}

}  // namespace baton
