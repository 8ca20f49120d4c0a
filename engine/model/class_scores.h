// F1, sensitivity, specificity and ROC AUC, as scikit-learn has them.
#pragma once

#include <optional>
#include <span>

#include "baton/engine/losses/loss.h"
#include "baton/engine/model/answer_counts.h"

namespace baton {

/// The chance that a yes scores higher than a no, where a tie counts half.
double area_under_curve(std::vector<float> of_no, const std::vector<float>& of_yes);

AnswerCounts counts_of(const Loss& term);

/// Takes a classifier's answers apart into questions of yes or no. A binary term, or one of two classes, has
/// a question for each item of a sample. Any other has one for each class.
class ClassScores {
 public:
  explicit ClassScores(const Loss& term);

  /// One row of answers(), of the item with this place in its sample.
  void add(std::span<const float> row, int64_t item);
  /// Many answers at once, as counts_of() lays them out. One object takes either rows or counts.
  void add(const Tensor& counts);

  /// Each is the mean over the questions for which it is defined. Nothing if it is for none.
  std::optional<double> f1() const;
  std::optional<double> roc_auc() const;
  /// The share of right answers where the truth is yes (sensitivity) or no (specificity). For two classes
  /// only.
  std::optional<double> share_right(bool truth) const;

 private:
  /// Its arrays have one entry for the samples whose truth is no, and one for yes.
  struct Question {
    std::array<int64_t, 2> right{};
    std::array<int64_t, 2> wrong{};
    std::array<std::vector<float>, 2> scores;
    std::array<Ints, 2> histograms;
  };

  void count(int64_t item, int64_t label, int64_t answer, int64_t times);

  AnswerCounts layout_;
  std::vector<Question> questions_;
};

}  // namespace baton
