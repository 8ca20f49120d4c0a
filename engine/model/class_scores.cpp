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

/// As area_under_curve(), from histograms, where the scores of one bin tie. Nothing if either is empty.
std::optional<double> area_of_histograms(const Ints& of_no, const Ints& of_yes) {
  double noes = 0;
  double yeses = 0;
  double wins = 0;
  for (size_t bin = 0; bin < of_no.size(); ++bin) {
    wins += static_cast<double>(of_yes[bin]) * (noes + (static_cast<double>(of_no[bin]) / 2));
    noes += static_cast<double>(of_no[bin]);
    yeses += static_cast<double>(of_yes[bin]);
  }
  return noes > 0 && yeses > 0 ? std::optional(wins / (noes * yeses)) : std::nullopt;
}

}  // namespace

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

AnswerCounts counts_of(const Loss& term) {
  return {.classes = term.classes,
          .items_per_sample = term.items_per_sample,
          .listed_scores = term.listed_scores};
}

ClassScores::ClassScores(const Loss& term) : layout_(counts_of(term)), questions_(layout_.questions()) {}

void ClassScores::count(int64_t item, int64_t label, int64_t answer, int64_t times) {
  if (layout_.classes == 2) {
    Question& question = questions_.at(item);
    (label == answer ? question.right : question.wrong).at(label) += times;
  } else if (label == answer) {
    questions_.at(label).right[1] += times;
  } else {
    questions_.at(label).wrong[1] += times;
    questions_.at(answer).wrong[0] += times;
  }
}

void ClassScores::add(std::span<const float> row, int64_t item) {
  const auto label = static_cast<int64_t>(row[0]);
  count(item, label, static_cast<int64_t>(row[1]), 1);
  const std::span<const float> scores = row.subspan(2);
  for (int64_t index = 0; index < std::ssize(scores); ++index) {
    const bool has_two_classes = layout_.classes == 2;
    const bool truth = label == (has_two_classes ? 1 : index);
    questions_.at(has_two_classes ? item : index)
        .scores.at(truth ? 1 : 0)
        .push_back(std::isnan(scores[index]) ? -INFINITY : scores[index]);
  }
}

void ClassScores::add(const Tensor& counts) {
  const int64_t classes = layout_.classes;
  for (int64_t item = 0; item < layout_.items_per_sample; ++item) {
    const std::span<const int64_t> confusion = layout_.confusion(counts, item);
    for (int64_t at = 0; at < classes * classes; ++at) count(item, at / classes, at % classes, confusion[at]);
  }
  for (int64_t index = 0; index < std::ssize(questions_); ++index) {
    for (const bool truth : {false, true}) {
      Ints& sums = questions_[index].histograms.at(truth ? 1 : 0);
      sums.resize(layout_.bins());
      std::ranges::transform(sums, layout_.histogram(counts, index, truth), sums.begin(), std::plus{});
    }
  }
}

std::optional<double> ClassScores::f1() const {
  std::vector<double> values;
  for (const Question& question : questions_) {
    const int64_t all = (2 * question.right[1]) + question.wrong[0] + question.wrong[1];
    if (all > 0) values.push_back(2 * static_cast<double>(question.right[1]) / static_cast<double>(all));
  }
  return mean_if_any(values);
}

std::optional<double> ClassScores::share_right(bool truth) const {
  const size_t side = truth ? 1 : 0;
  std::vector<double> values;
  for (const Question& question : questions_) {
    const int64_t all = question.right.at(side) + question.wrong.at(side);
    if (all > 0) values.push_back(static_cast<double>(question.right.at(side)) / static_cast<double>(all));
  }
  return mean_if_any(values);
}

std::optional<double> ClassScores::roc_auc() const {
  std::vector<double> values;
  for (const Question& question : questions_) {
    const auto& [of_no, of_yes] = question.scores;
    if (!of_no.empty() && !of_yes.empty()) values.push_back(area_under_curve(of_no, of_yes));
    if (const auto area = area_of_histograms(question.histograms[0], question.histograms[1]))
      values.push_back(*area);
  }
  return mean_if_any(values);
}

}  // namespace baton
