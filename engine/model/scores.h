// What an evaluation says of each model.
#pragma once

#include <optional>
#include "baton/engine/losses/detection.h"
#include "baton/engine/model/class_scores.h"
#include "baton/engine/model/objective.h"

namespace baton {

struct Scores {
  /// The sum of its label terms or, with none, of its others. Their weights steer training, and do not count.
  double loss = 0;
  std::optional<double> accuracy;
  /// How often it gives its teacher's answer.
  std::optional<double> agreement;
  /// As far as they apply: "top_5_accuracy" or the like, "f1", "sensitivity", "specificity", "roc_auc",
  /// "mean_absolute_error", "perplexity" and "map".
  std::map<std::string, double> others;
  /// The names of its classes, or their numbers, if it has one of the next two.
  Names classes;
  /// For each label, how often it gave each answer.
  std::vector<Ints> confusion;
  std::map<int64_t, double> average_precisions;

  /// All its single numbers, by name.
  std::map<std::string, double> figures() const;
  /// Nothing for a class that it never answered, or that no sample has.
  std::optional<double> precision(size_t label) const;
  std::optional<double> recall(size_t label) const;
};

class Scorer {
 public:
  /// The objective must outlive it.
  explicit Scorer(const Objective& objective) : objective_(objective) {}

  /// Takes a result of the evaluation's graph, or its counts where the term asks for those. Throws if it is
  /// malformed.
  void add(const std::string& name, const Tensor& answers);
  /// `mean` gives a metric's sum divided by its term's count.
  using Mean = std::function<double(const std::string& metric, const Loss& term)>;
  std::map<std::string, Scores> finish(const Mean& mean) const;

 private:
  void add_class_scores(const Loss& term, Scores& scores) const;
  void score(const Loss& term, const Mean& mean, Scores& scores) const;

  const Objective& objective_;
  /// By term.
  std::map<std::string, std::vector<Ints>> confusions_;
  std::map<std::string, AveragePrecision> precisions_;
  std::map<std::string, ClassScores> class_scores_;
};

}  // namespace baton
