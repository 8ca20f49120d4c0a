#include "baton/orchestrator/monitor/comparison.h"

#include <fmt/ranges.h>
#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>
#include "baton/engine/data/tables/table_file.h"
#include "baton/orchestrator/experiment/yaml.h"
#include "baton/orchestrator/monitor/page.h"
#include "baton/orchestrator/monitor/table.h"
#include "baton/orchestrator/records/run_folder.h"

namespace baton {
namespace {

/// The models' scores come first, as "MODEL.SCORE" and "MODEL.validation.SCORE".
Json figures_of(const Json& summary, const Json& view) {
  const Names sizes = {"parameters", "file_bytes", "latency_s"};
  const Json models = summary.value("models", Json::object());
  Json figures = Json::object();
  for (const auto& [model, scores] : models.items()) {
    for (const auto& [score, value] : scores.items()) {
      if (std::ranges::count(sizes, score) == 0) figures[model + "." + score] = value;
      if (score != "validation") continue;
      for (const auto& [inner, figure] : value.items()) figures[model + ".validation." + inner] = figure;
    }
  }
  if (const Json spread = summary.value("spread", Json::object()); spread.contains("accuracy"))
    figures["clients.p10_accuracy"] = spread["accuracy"].at(1);
  figures["training_loss"] = view.value("loss", Json());
  for (const char* key : {"steps", "round_bytes", "samples_per_s", "time_s"})
    figures[key] = summary.value(key, Json());
  return figures;
}

std::string cell_of(const std::map<std::string, double>& figures, const std::string& name) {
  return figures.contains(name) ? fmt::format("{}", figures.at(name)) : "";
}

Names joined(Names first, const Names& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

}  // namespace

Comparison::Comparison(Names keys, const std::vector<Run>& runs) : keys_(std::move(keys)) {
  for (const Run& run : runs) add(run);
  for (Group& group : groups_) sum_up(group);
}

Comparison Comparison::of(const std::vector<std::filesystem::path>& folders) {
  std::vector<std::map<std::string, std::string>> settings;
  std::set<std::string> paths;
  std::set<std::string> names;
  for (const std::filesystem::path& folder : folders) {
    const Setting experiment = load_yaml(folder / "experiment.yaml");
    auto& own = settings.emplace_back();
    for (const auto& [path, setting] : scalars_of(experiment)) {
      own[path] = setting->text();
      if (!path.starts_with("anchors")) paths.insert(path);
    }
    names.insert(run_name(folder));
  }
  Names keys;
  for (const std::string& path : paths) {
    if (std::ranges::any_of(settings, [&](auto& own) { return own[path] != settings[0][path]; }))
      keys.push_back(path);
  }
  std::vector<Run> runs;
  for (size_t i = 0; i < folders.size(); ++i) {
    Run& run = runs.emplace_back(
        Run{names.size() == folders.size() ? run_name(folders[i]) : folders[i].string(), folders[i]});
    for (const std::string& key : keys) run.settings.push_back(settings[i][key]);
  }
  return {keys, runs};
}

Names Comparison::without_seed(const Names& cells) const {
  Names kept;
  for (size_t i = 0; i < keys_.size(); ++i) {
    if (keys_[i] != "seed") kept.push_back(cells[i]);
  }
  return kept;
}

void Comparison::add(const Run& run) {
  Row row{run.settings, read_run_view(run.folder, run.name), {}};
  if (!run.failure.empty()) {
    row.view["status"] = "failed";
    row.view["error"] = {{"message", run.failure}};
  } else if (!RunFolder::holds_a_run(run.folder)) {
    row.view["status"] = "not started";
  } else if (row.view["status"] == "finished") {
    const Json figures = figures_of(RunFolder::read_summary(run.folder), row.view);
    for (const auto& [name, value] : figures.items()) {
      if (!value.is_number()) continue;
      row.figures[name] = value;
      if (std::ranges::count(figures_, name) == 0) figures_.push_back(name);
    }
  }
  const Names settings = without_seed(run.settings);
  const auto known = std::ranges::find(groups_, settings, &Group::settings);
  Group& group = known != groups_.end() ? *known : groups_.emplace_back(Group{settings});
  group.rows.push_back(rows_.size());
  if (!row.figures.empty()) ++group.finished;
  rows_.push_back(std::move(row));
}

void Comparison::sum_up(Group& group) const {
  for (const std::string& name : figures_) {
    std::vector<double> values;
    for (const size_t row : group.rows) {
      if (rows_[row].figures.contains(name)) values.push_back(rows_[row].figures.at(name));
    }
    if (values.empty()) continue;
    const auto count = static_cast<double>(values.size());
    const double mean = std::accumulate(values.begin(), values.end(), 0.0) / count;
    group.means[name] = mean;
    double squares = 0;
    for (const double value : values) squares += (value - mean) * (value - mean);
    if (values.size() > 1) group.spreads[name] = std::sqrt(squares / (count - 1));
  }
}

Json Comparison::page_data() const {
  Json data = {{"keys", keys_}, {"group_keys", without_seed(keys_)}, {"figures", figures_}};
  for (const Row& row : rows_) {
    data["runs"].push_back(row.view);
    data["runs"].back().update({{"settings", row.settings}, {"figures", row.figures}});
  }
  for (const Group& group : groups_) {
    data["groups"].push_back({{"settings", group.settings},
                              {"runs", group.rows},
                              {"finished", group.finished},
                              {"means", group.means},
                              {"spreads", group.spreads}});
  }
  return data;
}

std::string Comparison::runs_csv() const {
  std::string text = csv_line(joined(joined(keys_, {"status"}), joined(figures_, {"run", "error"})));
  for (const Row& row : rows_) {
    Names cells = joined(row.settings, {row.view.at("status").get<std::string>()});
    for (const std::string& name : figures_) cells.push_back(cell_of(row.figures, name));
    cells.push_back(row.view.at("name"));
    cells.push_back(row.view.value("error", Json::object()).value("message", ""));
    text += csv_line(cells);
  }
  return text;
}

std::string Comparison::groups_csv() const {
  Names header = joined(without_seed(keys_), {"runs", "finished"});
  for (const std::string& name : figures_) header = joined(header, {name + ".mean", name + ".std"});
  std::string text = csv_line(header);
  for (const Group& group : groups_) {
    Names cells = joined(group.settings, {std::to_string(group.rows.size()), std::to_string(group.finished)});
    for (const std::string& name : figures_)
      cells = joined(cells, {cell_of(group.means, name), cell_of(group.spreads, name)});
    text += csv_line(cells);
  }
  return text;
}

void Comparison::print() const {
  Names shown = figures_;
  std::erase_if(shown, [](const std::string& name) { return name == "steps" || name == "time_s"; });
  std::vector<Names> rows = {joined(joined(without_seed(keys_), {"finished"}), shown)};
  for (const Group& group : groups_) {
    Names& cells = rows.emplace_back(
        joined(group.settings, {fmt::format("{} of {}", group.finished, group.rows.size())}));
    for (const std::string& name : shown) {
      const auto text = [&](const Figures& figures, const char* before, int digits) -> std::string {
        if (!figures.contains(name)) return "";
        const double value = figures.at(name);
        return before +
               (std::abs(value) < 100 ? fmt::format("{:.{}g}", value, digits) : fmt::format("{:.0f}", value));
      };
      cells.push_back(text(group.means, "", 4) + text(group.spreads, " ± ", 2));
    }
  }
  print_table(std::string(without_seed(keys_).size(), 'l') + std::string(shown.size() + 1, 'r'), rows);
}

}  // namespace baton
