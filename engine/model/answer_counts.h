// A classifier's answers as counts, which can be summed over batches and over owners. They give the matrix of
// confusion, F1, sensitivity and specificity exactly, and the ROC AUC closely. Unlike the answers themselves,
// they do not say which sample has which label.
#pragma once

#include <span>

#include "baton/engine/base/tensor.h"

namespace baton {

/// The counts are one tensor of whole numbers: for each item of a sample a matrix of confusion, and then for
/// each question of yes or no a histogram of its scores where the truth is no, and one where it is yes.
struct AnswerCounts {
  static constexpr int64_t kMostClasses = 100;
  /// With more, there are no histograms, which would be larger than many a model.
  static constexpr int64_t kMostRankedQuestions = 32;

  int64_t classes = 0;
  int64_t items_per_sample = 1;
  /// As in Loss.
  int64_t listed_scores = 0;

  /// With two classes each item is a question, and otherwise each class.
  int64_t questions() const { return classes == 2 ? items_per_sample : classes; }
  int64_t bins() const;
  TensorType type() const;

  /// Adds the rows that answers() gives. Throws if they are malformed.
  void add(const Tensor& answers, const Tensor& counts) const;
  /// By label, and then by answer.
  std::span<int64_t> confusion(const Tensor& counts, int64_t item) const;
  /// From the lowest score to the highest.
  std::span<int64_t> histogram(const Tensor& counts, int64_t question, bool truth) const;
};

}  // namespace baton
