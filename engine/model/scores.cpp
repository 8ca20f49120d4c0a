#include "baton/engine/model/scores.h"

#include <numeric>
#include "baton/engine/base/elementary.h"
#include "baton/engine/primitives/boxes.h"

namespace baton {
namespace {

std::optional<double> share(int64_t part, int64_t whole) {
  return whole > 0 ? std::optional(static_cast<double>(part) / static_cast<double>(whole)) : std::nullopt;
}

/// Only the plain cross-entropy of a sequence's labels is the logarithm of a perplexity.
bool has_perplexity(const Loss& term, const Field& labels) {
  const auto* options = std::get_if<CrossEntropyOptions>(&term.options);
  if (options == nullptr || !term.takes_labels || options->label_smoothing != 0 ||
      !term.class_weights.empty())
    return false;
  return term.class_axis == 2 && labels.values.shape().size() == 2;
}

}  // namespace

std::map<std::string, double> Scores::figures() const {
  std::map<std::string, double> all = others;
  all["loss"] = loss;
  if (accuracy) all["accuracy"] = *accuracy;
  if (agreement) all["agreement"] = *agreement;
  return all;
}

std::optional<double> Scores::precision(size_t label) const {
  int64_t answered = 0;
  for (const Ints& row : confusion) answered += row[label];
  return share(confusion[label][label], answered);
}

std::optional<double> Scores::recall(size_t label) const {
  return share(confusion[label][label],
               std::accumulate(confusion[label].begin(), confusion[label].end(), int64_t{0}));
}

void Scorer::add(const std::string& name, const Tensor& answers) {
  const auto term = std::ranges::find(objective_.losses, name,
                                      [](const Loss& loss) { return score_name(loss, "answers"); });
  BATON_CHECK(term != objective_.losses.end());
  if (term->kind == Loss::Kind::multibox) {
    BATON_CHECK(answers.shape().size() == 3 && answers.shape()[1] >= kMostFound &&
                answers.shape()[2] == kBoxWidth);
    for (int64_t picture = 0; picture < answers.shape()[0]; ++picture) {
      const std::span<const float> rows = answers.rows(picture, 1).values<float>();
      precisions_[term->name].add(rows.first(kMostFound * kBoxWidth), rows.subspan(kMostFound * kBoxWidth));
    }
    return;
  }
  std::vector<Ints>& confusion = confusions_[term->name];
  if (confusion.empty()) confusion.assign(term->classes, Ints(term->classes));
  ClassScores& class_scores = class_scores_.try_emplace(term->name, *term).first->second;
  if (term->counts_answers) {
    BATON_CHECK(answers.type() == counts_of(*term).type());
    class_scores.add(answers);
    const std::span<const int64_t> counts = counts_of(*term).confusion(answers, 0);
    for (int64_t at = 0; at < std::ssize(counts); ++at)
      confusion[at / term->classes][at % term->classes] += counts[at];
    return;
  }
  BATON_CHECK(answers.shape().size() == 2 && answers.shape()[1] == 2 + term->listed_scores);
  const auto is_class = [&](float value) { return value >= 0 && value < static_cast<float>(term->classes); };
  for (int64_t item = 0; item < answers.shape()[0]; ++item) {
    const std::span<const float> row = answers.rows(item, 1).values<float>();
    if (row[0] < 0) continue;
    BATON_CHECK(is_class(row[0]) && is_class(row[1]));
    ++confusion[static_cast<size_t>(row[0])][static_cast<size_t>(row[1])];
    class_scores.add(row, item % term->items_per_sample);
  }
}

void Scorer::add_class_scores(const Loss& term, Scores& scores) const {
  const auto found = class_scores_.find(term.name);
  // With no samples at all, only the names of the scores are asked for.
  const bool has_samples = found != class_scores_.end();
  if (const std::optional<double> f1 = has_samples ? found->second.f1() : 0) scores.others.emplace("f1", *f1);
  for (const auto& [name, truth] : {std::pair{"sensitivity", true}, {"specificity", false}}) {
    const std::optional<double> right = has_samples ? found->second.share_right(truth) : 0;
    if (right && term.classes == 2) scores.others.emplace(name, *right);
  }
  if (term.listed_scores == 0) return;
  if (const std::optional<double> area = has_samples ? found->second.roc_auc() : 0)
    scores.others.emplace("roc_auc", *area);
}

void Scorer::score(const Loss& term, const Mean& mean, Scores& scores) const {
  std::optional<double>& right = term.is_supervised() ? scores.accuracy : scores.agreement;
  const auto share_of_items = [&](const char* what) {
    return mean(score_name(term, what), term.unweighted());
  };
  if (term.classes > 0 && !right) right = share_of_items("correct");
  if (!term.is_supervised() || term.targets.empty()) return;
  if (term.scored_top() > 0)
    scores.others.emplace(fmt::format("top_{}_accuracy", term.scored_top()), share_of_items("in_top"));
  if (term.has_absolute_error())
    scores.others.emplace("mean_absolute_error", mean(score_name(term, "absolute_error"), term));
  const Field& labels = *objective_.data.find(term.targets[0].tensor.name);
  if (has_perplexity(term, labels))
    scores.others.emplace("perplexity", elementary::exp(mean(term.name, term)));
  if (!term.lists_answers || !scores.classes.empty()) return;
  const auto* detector = std::get_if<MultiboxOptions>(&term.options);
  if (detector == nullptr) add_class_scores(term, scores);
  // Several labels have no one matrix of confusion.
  if (detector == nullptr && term.items_per_sample > 1) return;
  scores.classes = labels.encoding.names;
  const int64_t classes = detector == nullptr ? term.classes : detector->classes;
  while (std::ssize(scores.classes) < classes)
    scores.classes.push_back(std::to_string(scores.classes.size()));
  if (confusions_.contains(term.name)) scores.confusion = confusions_.at(term.name);
  if (detector == nullptr) return;
  if (precisions_.contains(term.name)) scores.average_precisions = precisions_.at(term.name).by_class();
  double& mean_precision = scores.others["map"];
  for (const auto& entry : scores.average_precisions)
    mean_precision += entry.second / static_cast<double>(scores.average_precisions.size());
}

std::map<std::string, Scores> Scorer::finish(const Mean& mean) const {
  std::map<std::string, Scores> models;
  Sums supervised;
  for (const Loss& term : objective_.losses) {
    if (term.prediction.is_field) continue;
    const double value = mean(term.name, term);
    if (term.is_supervised()) supervised[term.prediction.model] += value;
    for (const Part& part : objective_.parts) {
      if (part.name == term.prediction.model || (term.trains(part.name) && part.changes()))
        models[part.name].loss += value;
    }
    score(term, mean, models[term.prediction.model]);
  }
  for (const auto& [model, loss] : supervised) models[model].loss = loss;
  return models;
}

}  // namespace baton
