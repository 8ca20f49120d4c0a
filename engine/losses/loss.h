// Loss terms. A term is summed over each micro-batch, and divided once by its count over the whole batch.
#pragma once

#include "baton/engine/base/setting.h"
#include "baton/engine/data/dataset.h"
#include "baton/engine/graph/builder.h"

namespace baton {

/// A data field, or a tensor of a model.
struct TensorName {
  std::string name;
  bool is_field = false;
  /// The model that has it, and where in all the models it is computed.
  std::string model;
  int position = 0;
};

struct Loss {
  /// Those from `kd` on are in distillation.h.
  enum class Kind : uint8_t {
    cross_entropy,
    binary_cross_entropy,
    mse,
    multibox,
    kd,
    dkd,
    dist,
    hint,
    attention,
    rkd,
    cosine,
    nopeek
  };
  struct Target {
    TensorName tensor;
    double share = 1;  ///< the shares of an ensemble add up to 1
  };

  Kind kind = Kind::cross_entropy;
  std::string name;
  /// The term runs where this is.
  TensorName prediction;
  std::vector<Target> targets;
  double weight = 1;
  double ramp_epochs = 0;

  float label_smoothing = 0;
  /// 0 until fit_loss chooses, unless the experiment states it.
  int64_t class_axis = 0;
  float temperature = 1;
  /// Of a term's two halves, where it has two.
  std::array<float, 2> factors{1, 1};
  int64_t top_k = 0;
  /// Whether a learned layer takes the prediction to the target's width, and its weight and bias if so.
  bool adapts = false;
  Names adapter;
  /// Of `multibox`: the overlap above which a prior is positive, and the negatives kept for each; 0 for all.
  float overlap = 0;
  float negative_ratio = 0;

  /// In evaluation: the k of its top-k accuracy, if it has one, and whether it gives its answers() for each
  /// sample.
  int64_t scored_top = 0;
  bool lists_answers = false;

  /// The field, if any, with a value for each item: its label, or a mask. An item with `skipped_value` does
  /// not count.
  std::string item_field;
  int64_t skipped_value = -100;

  /// It only scores a model in evaluation.
  bool is_probe = false;
  /// Its target comes from the cache in training.
  bool is_cached = false;

  // Set by fit_loss.
  int64_t classes = 0;        ///< 0 unless it classifies
  bool takes_labels = false;  ///< the target is its item field
  int64_t items_per_sample = 0;
  int64_t box_classes = 0;
  Shape adapter_shape;

  bool is_supervised() const { return targets[0].tensor.is_field && kind <= Kind::multibox; }
  bool has_absolute_error() const {
    return kind == Kind::mse && is_supervised() && (takes_labels || (!adapts && item_field.empty()));
  }
  /// Whether a sample's share depends on the others in its micro-batch.
  bool couples_samples() const { return kind == Kind::dist || kind == Kind::rkd || kind == Kind::nopeek; }
  /// The weight after this many epochs of its phase.
  double weight_at(double epochs) const {
    return epochs < ramp_epochs ? weight * epochs / ramp_epochs : weight;
  }
};

/// Reads the type and its options. The caller names the term, and resolves `prediction` and `target`.
Loss read_loss(Setting& setting);

/// Checks that the two types fit the term and each other, and records what they imply.
void fit_loss(Loss& loss, const TensorType& prediction, const TensorType& target);

/// Throws, naming the file and the sample, if the term's labels or mask do not fit it. Of an owner's field it
/// can check only the shape.
void check_labels(const Loss& loss, const Dataset& data, const std::string& last_layer);

/// What the term's sum over these rows of `data` is divided by.
double loss_count(const Loss& loss, const Dataset& data, std::span<const int64_t> rows,
                  const Draw& draw = {});

struct LossInputs {
  Value prediction;
  /// From condense_targets(). No gradient flows into it.
  Values target;
  Value items;
  Values adapter;
};

/// A scalar.
Value loss_sum(const Loss& loss, const LossInputs& inputs);

/// The scalars that score a term in evaluation, as far as they apply: "correct", "in_top" and
/// "absolute_error". An answer is right if it is the label or, for a target of scores, the target's own.
std::map<std::string, Value> score_sums(const Loss& loss, const LossInputs& inputs);
/// For each item its label and its answer or, for each picture, the found boxes and then the true ones.
Value answers(const Loss& loss, const LossInputs& inputs);

}  // namespace baton
