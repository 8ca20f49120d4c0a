// F1 and ROC AUC, as scikit-learn has them.
#pragma once

#include <optional>
#include <span>

#include "baton/engine/losses/loss.h"

namespace baton {

/// Takes a classifier's answers apart into questions of yes or no. A binary term, or one of two classes, has
/// a question for each item of a sample. Any other has one for each class.
class ClassScores {
 public:
  explicit ClassScores(const Loss& term);

  /// One row of answers(), of the item with this place in its sample.
  void add(std::span<const float> row, int64_t item);

  /// Each is the mean over the questions for which it is defined. Nothing if it is for none.
  std::optional<double> f1() const;
  std::optional<double> roc_auc() const;

 private:
  struct Question {
    void add(bool is_true, bool is_answered);

    int64_t hits = 0;
    int64_t mistakes = 0;
    /// Of the samples for which the truth is no, and yes.
    std::array<std::vector<float>, 2> scores;
  };

  bool has_two_classes_;
  std::vector<Question> questions_;
};

}  // namespace baton
