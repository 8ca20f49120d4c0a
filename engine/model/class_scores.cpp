#include "baton/engine/model/class_scores.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace baton {
namespace {

std::optional<double> mean_if_any(const std::vector<double>& values) {
  if (values.empty()) return std::nullopt;
  return std::accumulate(values.begin(), values.end(), 0.0) / static_cast<double>(values.size());
}

/// The chance that a yes scores higher than a no, where a tie counts half.
double area_under_curve(std::vector<float> of_no, const std::vector<float>& of_yes) {
  std::ranges::sort(of_no);
  int64_t half_wins = 0;
  for (const float score : of_yes) {
    const auto [first, last] = std::ranges::equal_range(of_no, score);
    half_wins += (first - of_no.begin()) + (last - of_no.begin());
  }
  return static_cast<double>(half_wins) /
         (2 * static_cast<double>(of_no.size()) * static_cast<double>(of_yes.size()));
}

}  // namespace

void ClassScores::Question::add(bool is_true, bool is_answered) {
  hits += is_true && is_answered ? 1 : 0;
  mistakes += is_true == is_answered ? 0 : 1;
}

ClassScores::ClassScores(const Loss& term)
    : has_two_classes_(term.classes == 2),
      questions_(has_two_classes_ ? term.items_per_sample : term.classes) {}

void ClassScores::add(std::span<const float> row, int64_t item) {
  const auto label = static_cast<size_t>(row[0]);
  const auto answer = static_cast<size_t>(row[1]);
  const std::span<const float> scores = row.subspan(2);
  const auto add_score = [](Question& question, bool is_true, float score) {
    question.scores.at(is_true ? 1 : 0).push_back(std::isnan(score) ? -INFINITY : score);
  };
  if (has_two_classes_) {
    questions_.at(item).add(label == 1, answer == 1);
    if (!scores.empty()) add_score(questions_.at(item), label == 1, scores[0]);
    return;
  }
  questions_.at(label).add(true, answer == label);
  if (answer != label) questions_.at(answer).add(false, true);
  for (size_t index = 0; index < scores.size(); ++index)
    add_score(questions_.at(index), label == index, scores[index]);
}

std::optional<double> ClassScores::f1() const {
  std::vector<double> values;
  for (const Question& question : questions_) {
    const int64_t all = (2 * question.hits) + question.mistakes;
    if (all > 0) values.push_back(2 * static_cast<double>(question.hits) / static_cast<double>(all));
  }
  return mean_if_any(values);
}

std::optional<double> ClassScores::roc_auc() const {
  std::vector<double> values;
  for (const Question& question : questions_) {
    const auto& [of_no, of_yes] = question.scores;
    if (!of_no.empty() && !of_yes.empty()) values.push_back(area_under_curve(of_no, of_yes));
  }
  return mean_if_any(values);
}

}  // namespace baton
