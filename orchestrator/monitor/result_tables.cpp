#include "baton/orchestrator/monitor/result_tables.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "baton/engine/base/units.h"
#include "baton/orchestrator/monitor/table.h"
#include "baton/orchestrator/records/summary.h"

namespace baton {
namespace {

std::string percent(const std::optional<double>& share) {
  return share ? fmt::format("{:.2f}%", 100 * *share) : "";
}

std::string score_in_words(const std::string& key) {
  static const std::map<std::string, std::string> spellings = {
      {"map", "mAP"}, {"f1", "F1"}, {"roc_auc", "ROC AUC"}};
  std::string name = spellings.contains(key) ? spellings.at(key) : key;
  std::ranges::replace(name, '_', ' ');
  return name;
}

std::string score_text(const std::string& key, double value) {
  return key.ends_with("accuracy") ? percent(value) : fmt::format("{:.4g}", value);
}

}  // namespace

std::string describe(const Scores& scores, Source source) {
  std::string text =
      scores.accuracy ? fmt::format("{} accuracy {}, ", name_of(source), percent(scores.accuracy)) : "";
  if (scores.agreement) text += "agreement " + percent(scores.agreement) + ", ";
  text += fmt::format("{} loss {:.4f}", name_of(source), scores.loss);
  for (const auto& [key, value] : scores.others) {
    text += fmt::format(", {} {}", score_in_words(key), score_text(key, value));
  }
  return text;
}

Names class_table(const Scores& scores) {
  constexpr size_t kWidestMatrix = 20;
  const size_t shown = scores.confusion.size() > kWidestMatrix ? 0 : scores.confusion.size();
  std::vector<Names> rows = {scores.confusion.empty() ? Names{"class", "average precision"}
                                                      : Names{"class", "precision", "recall"}};
  for (size_t answer = 0; answer < shown; ++answer) rows[0].push_back(fmt::format("as {}", answer));
  for (size_t label = 0; label < scores.confusion.size(); ++label) {
    const std::string& name = scores.classes[label];
    rows.push_back({name == std::to_string(label) ? name : fmt::format("{} {}", label, name),
                    percent(scores.precision(label)), percent(scores.recall(label))});
    for (size_t answer = 0; answer < shown; ++answer)
      rows.back().push_back(std::to_string(scores.confusion[label][answer]));
  }
  for (const auto& [label, precision] : scores.average_precisions)
    rows.push_back({scores.classes.at(label), percent(precision)});
  if (rows.size() == 1) return {};
  return table_lines("l" + std::string(rows[0].size() - 1, 'r'), rows);
}

Names client_table(const EvaluationReport& evaluation) {
  constexpr size_t kMostListed = 12;
  if (evaluation.clients.size() < 2) return {};
  const Json spread = spread_json(evaluation);
  std::vector<Names> rows = {{"client", "samples"}};
  if (evaluation.clients.size() <= kMostListed) {
    for (const auto& [client, scores] : evaluation.clients)
      rows.push_back({client, format_count(scores.samples)});
  } else {
    rows = {{fmt::format("{} clients", evaluation.clients.size())},
            {"lowest"},
            {"10th percentile"},
            {"median"},
            {"90th percentile"},
            {"highest"}};
  }
  for (const auto& [score, quantiles] : spread.items()) {
    rows[0].push_back(score_in_words(score));
    for (size_t row = 1; row < rows.size(); ++row) {
      if (evaluation.clients.size() > kMostListed) {
        rows[row].push_back(score_text(score, quantiles.at(row - 1)));
        continue;
      }
      const std::map<std::string, double>& own = evaluation.clients.at(rows[row][0]).figures;
      rows[row].push_back(own.contains(score) ? score_text(score, own.at(score)) : "");
    }
  }
  return table_lines("l" + std::string(rows[0].size() - 1, 'r'), rows);
}

Names model_table(const std::vector<FinalModel>& models, const std::optional<EvaluationReport>& evaluation) {
  std::vector<Names> rows = {
      {"model", "role", "test accuracy", "agreement", "parameters", "file", "latency"}};
  for (const char* role : {"teacher", "trained", "alone", "taught"}) {
    for (const FinalModel& model : models) {
      if (model.role != role) continue;
      const Scores scores = evaluation && evaluation->models.contains(model.name)
                                ? evaluation->models.at(model.name)
                                : Scores{};
      rows.push_back({model.name, role, percent(scores.accuracy), percent(scores.agreement),
                      format_count(model.parameters), format_bytes(static_cast<double>(model.bytes)),
                      model.latency_ms ? fmt::format("{:.3f} ms", *model.latency_ms) : ""});
    }
  }
  return table_lines("llrrrrr", rows);
}

Names profile_tables(const std::string& text) {
  const auto profile = nlohmann::ordered_json::parse(text);
  const double step_s = profile.at("step_s");
  Names lines;
  for (const auto& [device, entry] : profile.at("devices").items()) {
    std::vector<std::pair<std::string, double>> longest;
    for (const auto& [activity, seconds] : entry.at("activities_s").items())
      longest.emplace_back(activity, seconds);
    std::ranges::sort(longest, std::greater{}, &std::pair<std::string, double>::second);
    longest.emplace_back("sending, on other threads", entry.at("sending_s"));
    std::vector<Names> rows = {{"", "ms a step", "share"}};
    for (const auto& [activity, seconds] : longest)
      rows.push_back(
          {activity, fmt::format("{:.3f}", seconds * 1000), fmt::format("{:.1f}%", 100 * seconds / step_s)});
    lines.push_back(fmt::format("\nOn '{}', in a step of {}:", device, format_seconds(step_s)));
    std::ranges::copy(table_lines("lrr", rows), std::back_inserter(lines));
  }
  return lines;
}

}  // namespace baton
