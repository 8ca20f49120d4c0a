#include "baton/orchestrator/records/summary.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <cmath>
#include "baton/engine/platform/system.h"

namespace baton {
namespace {

Json device_summary(const DeviceReport& device) {
  return {{"backend", device.ready.backend},
          {"processor", device.ready.processor},
          {"threads", device.ready.threads},
          {"planned_bytes", device.ready.planned_bytes},
          {"planned_peak_bytes", device.ready.planned_peak_bytes},
          {"peak_rss_bytes", device.usage.peak_rss_bytes},
          {"sent_bytes", device.usage.sent_bytes},
          {"received_bytes", device.usage.received_bytes},
          {"relayed_bytes", device.usage.relayed_bytes}};
}

void add_models(const RunStatus& status, const std::vector<FinalModel>& models, Json validation,
                Json& summary) {
  for (const FinalModel& model : models) {
    Json& entry = summary["models"][model.name] = Json::object();
    if (status.evaluation && status.evaluation->models.contains(model.name))
      entry = to_json(status.evaluation->models.at(model.name), true);
    const Json& own = validation.contains("models") ? validation["models"][model.name] : validation;
    if (own.is_object()) {
      entry["validation"] = own;
      entry["validation"].erase("samples");
    }
    entry["parameters"] = model.parameters;
    entry["file_bytes"] = model.bytes;
    if (model.latency_ms) entry["latency_s"] = *model.latency_ms / 1000;
  }
}

Json clients_json(const Clients& clients, const RunStatus& status) {
  const std::optional<EvaluationReport>& scored = status.evaluation ? status.evaluation : status.validation;
  Json all = Json::object();
  for (const Client& client : clients.members) {
    const auto found = status.clients.find(client.name);
    const RunStatus::OfClient own = found == status.clients.end() ? RunStatus::OfClient{} : found->second;
    Json& entry =
        all[client.name] = {{"training_samples", client.samples[kTraining]}, {"rounds", own.rounds}};
    if (own.skipped_batches > 0) entry["skipped_batches"] = own.skipped_batches;
    if (own.has_final_model) entry["has_final_model"] = *own.has_final_model;
    if (!scored || !scored->clients.contains(client.name)) continue;
    entry[fmt::format("{}_samples", name_of(scored->source))] = scored->clients.at(client.name).samples;
    entry.update(scored->clients.at(client.name).figures);
  }
  return all;
}

}  // namespace

Json spread_json(const EvaluationReport& report) {
  std::map<std::string, std::vector<double>> by_score;
  for (const auto& [client, scores] : report.clients) {
    for (const auto& [score, value] : scores.figures) {
      if (std::isfinite(value)) by_score[score].push_back(value);
    }
  }
  Json spread = Json::object();
  for (auto& [score, values] : by_score) {
    std::ranges::sort(values);
    for (const double share : {0.0, 0.1, 0.5, 0.9, 1.0}) {
      // Between two clients it is interpolated, as NumPy's quantile is.
      const double place = share * static_cast<double>(values.size() - 1);
      spread[score].push_back(std::lerp(values[static_cast<size_t>(place)],
                                        values[static_cast<size_t>(std::ceil(place))],
                                        place - std::floor(place)));
    }
  }
  return spread;
}

Json classes_json(const Scores& scores) {
  Json classes = Json::array();
  for (size_t label = 0; label < scores.classes.size(); ++label) {
    Json& entry = classes.emplace_back(Json{{"name", scores.classes[label]}});
    if (!scores.confusion.empty())
      entry.update(
          {{"precision", or_null(scores.precision(label))}, {"recall", or_null(scores.recall(label))}});
    if (const auto found = scores.average_precisions.find(static_cast<int64_t>(label));
        found != scores.average_precisions.end())
      entry["average_precision"] = found->second;
  }
  return classes;
}

Json to_json(const Scores& scores, bool with_classes) {
  Json json = {{"loss", scores.loss}};
  json.update(scores.figures());
  if (with_classes && !scores.classes.empty()) json["classes"] = classes_json(scores);
  if (with_classes && !scores.confusion.empty()) json["confusion"] = scores.confusion;
  return json;
}

Json evaluation_json(const EvaluationReport& report) {
  Json json = to_json(report.models.at(report.main));
  json["samples"] = report.samples;
  if (!report.missing_clients.empty()) json["without"] = report.missing_clients;
  for (const auto& [name, scores] : report.models) {
    if (report.models.size() > 1) json["models"][name] = to_json(scores);
  }
  return json;
}

Json privacy_json(const DifferentialPrivacy& dp, double epsilon) {
  return {{"epsilon", epsilon},
          {"delta", dp.delta},
          {"noise_multiplier", dp.noise_multiplier},
          {"clip", dp.clip},
          {"unit", dp.is_of_samples() ? "sample" : "client"}};
}

Json stages_json(const Model& model, const Placement& placement) {
  Json stages = Json::array();
  for (size_t i = 0; i < placement.size(); ++i) {
    stages.push_back({{"device", placement[i].device}, {"layers", describe_stage(model, placement, i)}});
    if (!placement[i].others.empty()) stages.back()["devices"] = placement[i].devices();
  }
  return stages;
}

Json brief_summary(const Outcome& outcome, const RunStatus& status) {
  static constexpr std::array kStatuses = {"finished", "failed", "interrupted"};
  Json summary = {{"version", kRunFolderVersion},
                  {"status", kStatuses.at(static_cast<size_t>(outcome.status))},
                  {"steps", status.last_step.step}};
  if (outcome.failure)
    summary["error"] = {{"code", to_string(outcome.failure->code())}, {"message", outcome.failure->what()}};
  return summary;
}

void complete_summary(const Experiment& experiment, const RunStatus& status,
                      const std::vector<FinalModel>& models, Json validation, Json& summary) {
  const std::string inexact = status.inexact_reason(experiment);
  summary["exact"] = inexact.empty();
  if (!inexact.empty()) summary["inexact_because"] = inexact;
  summary["samples_per_s"] = or_null(status.samples_per_s());
  if (const std::optional<double> speed = status.tokens_per_s()) summary["tokens_per_s"] = *speed;
  summary["emulated"] = experiment.is_emulated();
  summary["predicted_step_s"] = or_null(status.predicted_step_s);
  summary["measured_step_s"] = or_null(status.step_s());
  summary["orchestrator"] = {{"peak_rss_bytes", peak_rss_bytes()}};
  summary["recoveries"] = status.recoveries;
  if (experiment.clients) {
    summary["rounds"] = status.rounds;
    summary["incomplete_rounds"] = status.incomplete_rounds;
    summary["round_bytes"] = status.round_bytes;
    if (status.evaluation) summary["spread"] = spread_json(*status.evaluation);
    summary["clients"] = clients_json(*experiment.clients, status);
  }
  if (experiment.dp) summary["privacy"] = privacy_json(*experiment.dp, status.spent_epsilon(*experiment.dp));
  if (status.surcharge && status.surcharge->steps > 0)
    summary["privacy"][experiment.clients ? "rounds_charged_again" : "steps_charged_again"] =
        status.surcharge->steps;
  if (experiment.clients && experiment.clients->sums_securely())
    summary["privacy"]["secure_aggregation"] = {{"threshold", experiment.clients->secure_threshold},
                                                {"clipped_values", status.clipped_values}};
  if (status.evaluation) summary["test_samples"] = status.evaluation->samples;
  if (status.verdict && experiment.watch) {
    summary["stopped_early"] = status.verdict->stopped_early;
    summary["best"] = {{"step", status.verdict->best_step},
                       {experiment.watch->score, status.verdict->best_score},
                       {"kept", experiment.watch->keeps_best}};
  }
  if (status.is_budget_spent) summary["stopped_early"] = true;
  for (const Source source : kSources) {
    if (experiment.data(source).skipped > 0)
      summary["skipped_samples"][name_of(source)] = experiment.data(source).skipped;
  }
  summary["skipped_steps"] = status.skipped_steps;
  add_models(status, models, std::move(validation), summary);
  summary["stages"] = stages_json(experiment.objective.model, status.placement);
  summary["devices"] = Json::object();
  for (const auto& [device, report] : status.devices) {
    summary["devices"][device] = device_summary(report);
    summary["devices"][device]["emulated"] = experiment.is_emulated(device);
  }
}

}  // namespace baton
