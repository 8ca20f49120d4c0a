// Loss terms. A term is summed over each micro-batch, and divided once by its count over the whole batch.
#pragma once

#include <optional>
#include <variant>

#include "baton/engine/base/setting.h"
#include "baton/engine/graph/builder.h"
#include "baton/engine/samples/dataset.h"

namespace baton {

/// What a tensor of scores holds.
enum class Meaning : uint8_t {
  logits,
  /// They add up to 1, as after a softmax.
  probabilities,
  /// Each is a probability by itself, as after a sigmoid.
  separate_probabilities
};

/// A data field, or a tensor of a model.
struct TensorName {
  std::string name;
  bool is_field = false;
  /// The model that has it, and where in all the models it is computed.
  std::string model;
  int position = 0;
  /// Known only in a term that classifies.
  Meaning meaning = Meaning::logits;
};

struct CrossEntropyOptions {
  float label_smoothing = 0;
  /// 0 until fit_loss chooses, unless the experiment states it.
  int64_t class_axis = 0;
  /// The k of its top-k accuracy in evaluation; 0 if it has none.
  int64_t scored_top = 0;
};

struct BinaryCrossEntropyOptions {
  float label_smoothing = 0;
};

struct HuberOptions {
  /// The error at which the term turns from a square into a line.
  float delta = 1;
};

struct MultiboxOptions {
  /// A prior is positive if it overlaps a true box by more than this.
  float overlap = 0;
  /// The negative priors that are kept for each positive one; 0 for all.
  float negative_ratio = 0;
  /// Without the background. Set by fit_loss.
  int64_t classes = 0;
};

struct KdOptions {
  float temperature = 1;
  /// Only so many of the teacher's likeliest classes reach the term, and the rest as one more; 0 for all.
  int64_t top_k = 0;
};

struct DkdOptions {
  float temperature = 1;
  float alpha = 1;  ///< weighs the true class against the rest
  float beta = 1;   ///< weighs the other classes among themselves
};

struct DistOptions {
  float temperature = 1;
  float inter = 1;  ///< weighs the correlation over the classes of each sample
  float intra = 1;  ///< weighs the correlation over the samples of each class
};

struct RkdOptions {
  float distance = 1;
  float angle = 1;
};

/// A learned dense layer that takes a term's prediction to the width of its target.
struct LossAdapter {
  /// [the target's width, the prediction's]. Set by fit_loss.
  Shape shape;
  /// The names of its weight and its bias.
  Names weights;
};

/// Of `mse`, `hint` and `cosine`.
struct FeatureOptions {
  std::optional<LossAdapter> adapter;
};

/// std::monostate is for the kinds that have no options of their own.
using LossOptions =
    std::variant<CrossEntropyOptions, BinaryCrossEntropyOptions, MultiboxOptions, KdOptions, DkdOptions,
                 DistOptions, RkdOptions, FeatureOptions, HuberOptions, std::monostate>;

/// What all terms of one kind have in common. kinds.cpp holds the table.
struct LossTraits {
  /// What the prediction is compared with: the truth, or a teacher's logits or features.
  enum class Compares : uint8_t { truth, logits, features };

  /// Its `type` in an experiment.
  const char* name = "";
  Compares compares = Compares::truth;
  /// The field that is its target unless the experiment names another. Null if the target is a teacher.
  const char* usual_target = nullptr;
  /// Whether a sample's share depends on the others in its micro-batch.
  bool couples_samples = false;
  /// The key, if any, that names its item field, and whether that field holds class labels or a mask.
  const char* item_key = nullptr;
  bool items_are_classes = false;
  /// Whether it measures how far numbers are from numbers.
  bool regresses = false;
};

struct Loss {
  /// They cross the wire as numbers. Each has a row in the table in kinds.cpp.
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
    nopeek,
    l1,
    huber
  };
  static constexpr Kind kLastKind = Kind::huber;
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

  /// read_loss gives the alternative that belongs to the kind.
  LossOptions options;

  /// Whether it gives its answers() for each sample in evaluation.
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

  const LossTraits& traits() const;
  bool is_supervised() const { return targets[0].tensor.is_field && !is_distillation(); }
  bool is_distillation() const { return traits().compares != LossTraits::Compares::truth; }
  bool couples_samples() const { return traits().couples_samples; }
  bool has_absolute_error() const;
  /// The k of its top-k accuracy in evaluation; 0 if it has none.
  int64_t scored_top() const;
  /// Null if it has none.
  const LossAdapter* adapter() const;
  LossAdapter* adapter();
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

/// Whether the term's labels are the very tokens that the model reads, so that it learns only to copy them.
/// False if the values are not here.
bool labels_repeat_input(const Loss& loss, const Dataset& data);
inline constexpr const char* kUnshiftedLabels =
    "the labels equal the input's tokens, and Baton does not shift them, so the model will only learn to "
    "copy. "
    "To predict the next token, save input[:, :-1] and label[:, 1:], or use the source 'tokens'";

/// What the term's sum over these rows of `data` is divided by.
double loss_count(const Loss& loss, const Dataset& data, std::span<const int64_t> rows,
                  const Draw& draw = {});

struct LossInputs {
  Value prediction;
  /// From condense_targets(). No gradient flows into it.
  Values target;
  Value items;
  Values adapter;
  /// From chunked_head(). If there are any, the prediction itself is not computed.
  Values head;
};

/// A scalar.
Value loss_sum(const Loss& loss, const LossInputs& inputs);

/// The scalars that score a term in evaluation, as far as they apply: "correct", "in_top" and
/// "absolute_error". An answer is right if it is the label or, for a target of scores, the target's own.
std::map<std::string, Value> score_sums(const Loss& loss, const LossInputs& inputs);
/// For each item its label and its answer or, for each picture, the found boxes and then the true ones.
Value answers(const Loss& loss, const LossInputs& inputs);

}  // namespace baton
