// Loss terms. A term is summed over each micro-batch, and divided once by its count over the whole batch.
#pragma once

#include <functional>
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
  /// The k of its top-k accuracy in evaluation; 0 if it has none.
  int64_t scored_top = 0;
};

struct BinaryCrossEntropyOptions {
  float label_smoothing = 0;
};

struct FocalOptions {
  /// How much less an item counts as its label becomes likelier.
  float gamma = 2;
};

struct DiceOptions {
  /// Added to both sides of the quotient, so that a class which is absent and not predicted has no loss.
  float smooth = 0;
};

struct ContrastiveOptions {
  float temperature = 1;
};

/// Of a loss that the user brings as a file.
struct FileLossOptions {
  std::filesystem::path file;
  /// Adds it to the graph of the term's operands.
  std::function<Value(const Values& operands)> apply;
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

/// In some of the steps, the student writes the answers that the teacher scores.
struct OnPolicy {
  double share = 0;
  int64_t most_tokens = 0;
  double temperature = 1;
};

struct KdOptions {
  enum class Divergence : uint8_t { forward, reverse, jsd };

  float temperature = 1;
  /// Only so many of the teacher's likeliest classes reach the term, and the rest as one more; 0 for all.
  int64_t top_k = 0;
  Divergence divergence = Divergence::forward;
  /// For `jsd`: the teacher's share in the mixture.
  float beta = 0.5;
  /// The number of the tokenizer's tokens, if the data has one. Any further classes only pad a model's head.
  int64_t tokens = 0;
  std::optional<OnPolicy> on_policy;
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
                 DistOptions, RkdOptions, FeatureOptions, HuberOptions, FocalOptions, DiceOptions,
                 ContrastiveOptions, FileLossOptions, std::monostate>;

/// What all terms of one kind have in common. kinds.cpp holds the table.
struct LossTraits {
  /// What the prediction is compared with: the truth, or a teacher's logits or features. With `nothing` it
  /// has no target.
  enum class Compares : uint8_t { truth, logits, features, nothing };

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
    huber,
    focal,
    dice,
    contrastive,
    output,
    onnx
  };
  static constexpr Kind kLastKind = Kind::onnx;
  struct Target {
    TensorName tensor;
    double share = 1;  ///< the shares of an ensemble add up to 1
  };

  Kind kind = Kind::cross_entropy;
  std::string name;
  /// The term runs where this is.
  TensorName prediction;
  std::vector<Target> targets;
  /// What it reads in place of a target. Gradients flow into these, so none that trains lies after the
  /// prediction.
  std::vector<TensorName> operands;
  double weight = 1;
  double ramp_epochs = 0;

  /// read_loss gives the alternative that belongs to the kind.
  LossOptions options;

  /// Whether it gives its answers() for each sample in evaluation.
  bool lists_answers = false;
  /// Only their counts over a whole data set leave the device that computes them, since the labels have an
  /// owner.
  bool counts_answers = false;
  /// How many scores it gives with each answer.
  int64_t listed_scores = 0;
  /// Empty, or one for each class. A binary term has one for no and one for yes.
  std::vector<float> class_weights;
  /// 0 unless the experiment states it, or fit_loss has chosen. With 0 the classes lie along the last axis.
  int64_t class_axis = 0;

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
  /// Each score says yes or no by itself.
  bool is_binary = false;
  /// It has a single value for a whole micro-batch, which counts once for each sample.
  bool has_one_value = false;
  int64_t items_per_sample = 0;

  const LossTraits& traits() const;
  /// Whether it reads only the data and the prediction's own model, and the data holds no teacher's outputs.
  bool is_supervised() const;
  bool is_distillation() const {
    return traits().compares == LossTraits::Compares::logits ||
           traits().compares == LossTraits::Compares::features;
  }
  bool couples_samples() const { return traits().couples_samples; }
  /// Whether its gradient flows into that model.
  bool trains(std::string_view model) const;
  /// The prediction, the targets and the operands.
  std::vector<TensorName> tensors() const;
  /// Whether its sum is divided by the sum of its labels' class weights, as PyTorch's cross-entropy is.
  bool counts_class_weights() const {
    return kind == Kind::cross_entropy && takes_labels && !class_weights.empty();
  }
  /// The term whose count is the number of items, by which its accuracy is divided. If that count is another,
  /// it has another name.
  Loss unweighted() const;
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

/// Checks that the two types fit the term and each other, and records what they imply. A term without a
/// target takes its values as `prediction`, and any type with a row for each sample as `target`.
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
/// The same from those rows of its item field.
double loss_count(const Loss& loss, const Tensor& items);

/// What a term needs of a prediction that is never computed whole. See head.h.
struct HeadResults {
  /// For cross-entropy each item's loss, and for `kd` the logits of the teacher's classes and of the rest.
  Value values;
  /// In evaluation: the likeliest classes, and for cross-entropy whether the label is among the top ones.
  Value answers;
  Value in_top;
};

struct LossInputs {
  Value prediction;
  /// From condense_targets(). No gradient flows into it.
  Values target;
  Value items;
  Values adapter;
  Values operands;
  /// If it has values, the prediction itself is not computed.
  HeadResults head;
};

/// A scalar.
Value loss_sum(const Loss& loss, const LossInputs& inputs);

/// The scalars that score a term in evaluation, as far as they apply: "correct", "in_top" and
/// "absolute_error". An answer is right if it is the
/// label or, for a target of scores, the target's own.
std::map<std::string, Value> score_sums(const Loss& loss, const LossInputs& inputs);
/// Floats: for each item its label, its answer and any listed scores or, for each picture, the found boxes
/// and then the true ones.
Value answers(const Loss& loss, const LossInputs& inputs);

}  // namespace baton
