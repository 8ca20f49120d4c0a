// Loss terms. A term is summed over each micro-batch, and divided once by its count over the whole batch.
#pragma once

#include <span>
#include <string>

#include "baton/engine/data/dataset.h"
#include "baton/engine/graph/builder.h"

namespace baton {

/// A data field, or a tensor of the model.
struct TensorName {
  std::string name;
  bool is_field = false;
};

struct Loss {
  enum class Kind : uint8_t { cross_entropy, binary_cross_entropy, mse };

  Kind kind = Kind::cross_entropy;
  std::string name;
  TensorName prediction;
  TensorName target;
  double weight = 1;
  float label_smoothing = 0;
  int64_t ignored_label = -100;
  /// 0 until fit_loss chooses, unless the experiment states it.
  int64_t class_axis = 0;
  /// Where in the model it runs.
  int position = 0;

  // Set by fit_loss.
  int64_t classes = 0;        ///< 0 unless it classifies
  bool takes_labels = false;  ///< the target is a field with one number for each item, which may be ignored
  int64_t items_per_sample = 0;
};

/// Reads the type and its options. The caller resolves `prediction` and `target`.
Loss read_loss(Setting& setting);

/// Checks that the two types fit the term and each other, and records what they imply.
void fit_loss(Loss& loss, const TensorType& prediction, const TensorType& target);

/// Throws, naming the file and the sample, if a label is no class of the term.
void check_labels(const Loss& loss, const Field& labels, const std::string& last_layer);

/// What the term's sum over these rows of `data` is divided by.
double loss_count(const Loss& loss, const Dataset& data, std::span<const int64_t> rows);

/// Scalars. No gradient flows into the target.
Value loss_sum(const Loss& loss, const Value& prediction, const Value& target);
Value correct_count(const Loss& loss, const Value& prediction, const Value& target);

}  // namespace baton
