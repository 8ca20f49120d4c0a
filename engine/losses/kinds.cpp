// The table of the kinds of loss. A new kind is a value of Loss::Kind, its options, and a row here.
#include <algorithm>
#include <array>

#include "baton/engine/losses/contrastive.h"
#include "baton/engine/losses/detection.h"
#include "baton/engine/losses/distillation.h"
#include "baton/engine/losses/items.h"
#include "baton/engine/losses/own_losses.h"
#include "baton/engine/losses/soft_targets.h"
#include "baton/engine/losses/supervised.h"

namespace baton {
namespace {

struct KindRow {
  Loss::Kind kind;
  LossTraits traits;
  /// Sets the term's options, and adds their keys to those that it allows.
  void (*read)(Loss& loss, Setting& setting, Names& keys);
  /// Throws unless the two types fit the term, and records what they imply.
  void (*fit)(Loss& loss, const TensorType& prediction, const TensorType& target);
  /// Adds the term's sum over a micro-batch to the graph.
  Value (*sum)(const Loss& loss, const LossInputs& inputs);
};

template <Value (*ItemValues)(const Loss&, const LossInputs&)>
Value sum_over_items(const Loss& loss, const LossInputs& inputs) {
  return counted_total(loss, ItemValues(loss, with_detached_target(inputs)), inputs.items);
}

void read_no_options(Loss& loss, Setting& /*setting*/, Names& /*keys*/) { loss.options = std::monostate{}; }

using Compares = LossTraits::Compares;

constexpr std::array kLossKinds = {
    KindRow{.kind = Loss::Kind::cross_entropy,
            .traits = {.name = "cross_entropy", .usual_target = kLabelField, .items_are_classes = true},
            .read = read_cross_entropy,
            .fit = fit_cross_entropy,
            .sum = cross_entropy_sum},
    KindRow{
        .kind = Loss::Kind::binary_cross_entropy,
        .traits = {.name = "binary_cross_entropy", .usual_target = kLabelField, .items_are_classes = true},
        .read = read_binary_cross_entropy,
        .fit = fit_binary_cross_entropy,
        .sum = binary_cross_entropy_sum},
    KindRow{.kind = Loss::Kind::mse,
            .traits = {.name = "mse", .usual_target = kLabelField, .item_key = "mask", .regresses = true},
            .read = read_features,
            .fit = fit_mse,
            .sum = mse_sum},
    KindRow{.kind = Loss::Kind::multibox,
            .traits = {.name = "multibox", .usual_target = kBoxesField},
            .read = read_multibox,
            .fit = fit_multibox,
            .sum = multibox_sum},
    KindRow{.kind = Loss::Kind::kd,
            .traits = {.name = "kd", .compares = Compares::logits, .item_key = "mask"},
            .read = read_kd,
            .fit = fit_logits,
            .sum = kd_sum},
    KindRow{.kind = Loss::Kind::dkd,
            .traits =
                {.name = "dkd", .compares = Compares::logits, .item_key = "label", .items_are_classes = true},
            .read = read_dkd,
            .fit = fit_logits,
            .sum = sum_over_items<dkd_values>},
    KindRow{.kind = Loss::Kind::dist,
            .traits = {.name = "dist", .compares = Compares::logits, .couples_samples = true},
            .read = read_dist,
            .fit = fit_logits,
            .sum = sum_over_items<dist_values>},
    KindRow{.kind = Loss::Kind::hint,
            .traits = {.name = "hint", .compares = Compares::features, .item_key = "mask"},
            .read = read_hint,
            .fit = fit_features,
            .sum = sum_over_items<hint_values>},
    KindRow{.kind = Loss::Kind::attention,
            .traits = {.name = "attention", .compares = Compares::features, .item_key = "mask"},
            .read = read_attention,
            .fit = fit_attention,
            .sum = sum_over_items<attention_values>},
    KindRow{.kind = Loss::Kind::rkd,
            .traits = {.name = "rkd", .compares = Compares::features, .couples_samples = true},
            .read = read_rkd,
            .fit = fit_relations,
            .sum = sum_over_items<rkd_values>},
    KindRow{.kind = Loss::Kind::cosine,
            .traits = {.name = "cosine", .compares = Compares::features, .item_key = "mask"},
            .read = read_features,
            .fit = fit_features,
            .sum = sum_over_items<cosine_values>},
    KindRow{.kind = Loss::Kind::nopeek,
            .traits = {.name = "nopeek",
                       .compares = Compares::features,
                       .usual_target = kInputField,
                       .couples_samples = true},
            .read = read_no_options,
            .fit = fit_relations,
            .sum = sum_over_items<nopeek_values>},
    KindRow{.kind = Loss::Kind::l1,
            .traits = {.name = "l1", .usual_target = kLabelField, .regresses = true},
            .read = read_no_options,
            .fit = fit_regression,
            .sum = sum_over_items<l1_values>},
    KindRow{.kind = Loss::Kind::huber,
            .traits = {.name = "huber", .usual_target = kLabelField, .regresses = true},
            .read = read_huber,
            .fit = fit_regression,
            .sum = sum_over_items<huber_values>},
    KindRow{.kind = Loss::Kind::focal,
            .traits = {.name = "focal", .usual_target = kLabelField, .items_are_classes = true},
            .read = read_focal,
            .fit = fit_labels,
            .sum = focal_sum},
    KindRow{.kind = Loss::Kind::dice,
            .traits = {.name = "dice", .usual_target = kLabelField, .items_are_classes = true},
            .read = read_dice,
            .fit = fit_labels,
            .sum = dice_sum},
    KindRow{.kind = Loss::Kind::contrastive,
            .traits = {.name = "contrastive", .usual_target = kLabelField, .couples_samples = true},
            .read = read_contrastive,
            .fit = fit_contrastive,
            .sum = contrastive_sum},
    KindRow{.kind = Loss::Kind::output,
            .traits = {.name = "output", .compares = Compares::nothing},
            .read = read_no_options,
            .fit = fit_own_loss,
            .sum = own_loss_sum},
    KindRow{.kind = Loss::Kind::onnx,
            .traits = {.name = "onnx", .compares = Compares::nothing},
            .read = read_file_loss,
            .fit = fit_own_loss,
            .sum = own_loss_sum},
};
static_assert(kLossKinds.back().kind == Loss::kLastKind);

const KindRow& row_of(Loss::Kind kind) {
  const auto row = std::ranges::find(kLossKinds, kind, &KindRow::kind);
  BATON_CHECK(row != kLossKinds.end());
  return *row;
}

}  // namespace

const LossTraits& Loss::traits() const { return row_of(kind).traits; }

Loss read_loss(Setting& setting) {
  Names types;
  for (const KindRow& row : kLossKinds) types.emplace_back(row.traits.name);
  const KindRow& row = kLossKinds.at(std::ranges::find(types, setting.type(types)) - types.begin());
  Loss loss{.kind = row.kind};
  Names keys = {"type", "name", "weight", "ramp_epochs", "prediction", "target"};
  row.read(loss, setting, keys);
  setting.allow(keys);
  loss.weight = setting.get("weight", 1).number(kNonNegative);
  loss.ramp_epochs = setting.get("ramp_epochs", 0).number(kNonNegative);
  return loss;
}

void fit_loss(Loss& loss, const TensorType& prediction, const TensorType& target) {
  const bool is_compared = loss.traits().compares != Compares::nothing;
  if (is_compared &&
      (prediction.dtype != DType::f32 || prediction.shape.empty() || prediction.elements() == 0)) {
    throw error(Code::shape, "the prediction must be floats with a row for each sample, but is {}",
                to_string(prediction));
  }
  row_of(loss.kind).fit(loss, prediction, target);
  if (loss.class_weights.empty()) return;
  if (loss.kind == Loss::Kind::dice && loss.is_binary)
    throw error(Code::value, "a Dice loss of masks has no classes to weigh");
  if (std::ssize(loss.class_weights) != loss.classes)
    throw error(Code::value, "'class_weights' has {} values, for {} classes", loss.class_weights.size(),
                loss.classes)
        .hint(loss.is_binary ? "give the weight of a no, and that of a yes" : "");
  if (std::ranges::max(loss.class_weights) == 0) throw error(Code::value, "all 'class_weights' are 0");
}

Value loss_sum(const Loss& loss, const LossInputs& inputs) { return row_of(loss.kind).sum(loss, inputs); }

}  // namespace baton
