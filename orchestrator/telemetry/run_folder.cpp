#include "baton/orchestrator/telemetry/run_folder.h"

#include <array>
#include <cmath>
#include <nlohmann/json.hpp>

#include "baton/engine/base/overloaded.h"
#include "baton/engine/formats/file.h"
#include "baton/engine/formats/safetensors.h"
#include "baton/engine/platform/system.h"
#include "baton/orchestrator/experiment/sources.h"
#include "baton/orchestrator/experiment/yaml.h"
#include "baton/orchestrator/planner/deployment.h"
#include "baton/orchestrator/telemetry/run_files.h"

namespace baton {
namespace {

constexpr int kRunFolderVersion = 1;

double to_milliseconds(double seconds) { return std::round(seconds * 1000) / 1000; }

Json test_results(const EvaluationReport& report) {
  Json json = to_json(report.models.at(report.main));
  json["samples"] = report.samples;
  for (const auto& [name, scores] : report.models) {
    if (report.models.size() > 1) json["models"][name] = to_json(scores);
  }
  return json;
}

/// From the log, since an earlier start of the run may have had it.
Json validation_at(const std::filesystem::path& folder, int64_t step) {
  Json found;
  read_log(folder / "metrics.jsonl", [&](const Json& line) {
    if (line.at("step") == step && line.contains("validation")) found = line["validation"];
    return found.is_null();
  });
  return found;
}

Json stages_of(const Model& model, const Placement& placement) {
  Json stages = Json::array();
  for (size_t i = 0; i < placement.size(); ++i) {
    stages.push_back({{"device", placement[i].device}, {"layers", describe_stage(model, placement, i)}});
  }
  return stages;
}

Json event_line(double time_s, const RunEvent& event) {
  Json line = {{"time_s", time_s}, {"event", event.event}};
  if (!event.device.empty()) line["device"] = event.device;
  if (event.pid) line["pid"] = *event.pid;
  if (event.step) line["step"] = *event.step;
  if (!event.detail.empty()) line["detail"] = event.detail;
  for (const auto& [key, value] : event.figures) line[key] = to_milliseconds(value);
  return line;
}

Json step_line(double time_s, const StepReport& step) {
  Json line = {{"step", step.step}, {"epoch", step.epoch}, {"loss", step.loss},
               {"lr", step.rate},   {"time_s", time_s},    {"gradient_norm", step.gradient_norm}};
  if (step.samples == 0) line["loss"] = nullptr;
  if (!step.phase.empty()) line["phase"] = step.phase;
  if (step.terms.size() > 1) line["terms"] = step.terms;
  if (!std::isfinite(step.gradient_norm)) line["skipped"] = true;
  return line;
}

Json device_summary(const DeviceReport& device) {
  return {{"backend", device.ready.backend},
          {"processor", device.ready.processor},
          {"threads", device.ready.threads},
          {"planned_bytes", device.ready.planned_bytes},
          {"peak_rss_bytes", device.usage.peak_rss_bytes},
          {"sent_bytes", device.usage.sent_bytes},
          {"received_bytes", device.usage.received_bytes},
          {"relayed_bytes", device.usage.relayed_bytes}};
}

}  // namespace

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

bool RunFolder::holds_a_run(const std::filesystem::path& folder) {
  std::error_code ignored;
  return std::filesystem::exists(folder / "experiment.yaml", ignored) &&
         std::filesystem::exists(folder / "sources.json", ignored);
}

void RunFolder::check_free(const std::filesystem::path& folder, const Experiment& experiment) {
  check_folder_is_free(folder, names_of(experiment.objective.parts), inputs_of(experiment.document));
}

Json RunFolder::read_summary(const std::filesystem::path& folder) {
  const std::filesystem::path file = folder / "summary.json";
  if (std::error_code ignored; !std::filesystem::exists(file, ignored)) return Json::object();
  Json summary = Json::parse(read_text_file(file, 1 << 24), nullptr, false);
  if (!summary.is_object() || !summary["version"].is_number() || !summary["status"].is_string() ||
      !summary["steps"].is_number())
    return Json::object();
  if (summary["version"] > kRunFolderVersion) {
    throw error(Code::unsupported, "{} has format version {}, and this Baton reads up to version {}",
                file.string(), summary["version"].dump(), kRunFolderVersion);
  }
  return summary;
}

RunFolder::RunFolder(std::filesystem::path folder, const Experiment& experiment, int64_t step,
                     RunStatus& status, std::function<void(const Json&)> reader)
    : folder_(std::move(folder)),
      experiment_(experiment),
      reader_(std::move(reader)),
      links_(folder_ / "links.json", experiment, holds_a_run(folder_)) {
  // The summary goes first, because beside a longer experiment it would say that this too has finished.
  std::error_code ignored;
  std::filesystem::remove(folder_ / "summary.json", ignored);
  write_sources(folder_, sources_of(experiment));
  write_text_file(folder_ / "experiment.yaml", to_yaml(experiment.document));
  status.last_step.step = step;
  // An evaluation after the checkpoint's own step runs again, if the run still has one there.
  metrics_.emplace(folder_ / "metrics.jsonl", read_log(folder_ / "metrics.jsonl", [&](const Json& line) {
                     if (line.at("step") > step || (line.at("step") == step && !line.contains("loss")))
                       return false;
                     status.skipped_steps += line.contains("skipped") ? 1 : 0;
                     earlier_s_ = std::max(earlier_s_, line.value("time_s", 0.0));
                     reader_(line);
                     return true;
                   }));
  events_.emplace(folder_ / "events.jsonl", read_log(folder_ / "events.jsonl", [&](const Json& line) {
                    earlier_s_ = std::max(earlier_s_, line.value("time_s", 0.0));
                    if (line.at("event") == "round") {
                      if (line.at("step") > step) return false;
                      status.take(RoundReport{line.at("round"), line.at("step"), line.at("clients"),
                                              line.value("missing", Json::object())});
                    }
                    status.recoveries += line.at("event") == "recovered" ? 1 : 0;
                    if (line.at("event") == "platform" && step > 0)
                      status.platforms.insert(line.value("detail", ""));
                    reader_(line);
                    return true;
                  }));
}

void RunFolder::append(RunLog& log, const Json& line) {
  log.append(line);
  reader_(line);
}

void RunFolder::record(double time_s, const Report& report) {
  time_s = to_milliseconds(earlier_s_ + time_s);
  std::visit(Overloaded{
                 [&](const RunEvent& event) { append(*events_, event_line(time_s, event)); },
                 [&](const Planned& planned) {
                   Json line = event_line(time_s, {"planned"});
                   if (!planned.phase.empty()) line["phase"] = planned.phase;
                   line["predicted_step_s"] = planned.forecast.step_s;
                   line["bottleneck"] = planned.forecast.bottleneck;
                   if (experiment_.is_emulated()) line["emulated"] = true;
                   if (planned.fills_cache) line["detail"] = "fills the cache";
                   line["stages"] = stages_of(experiment_.objective.model, planned.placement);
                   for (size_t i = 0; i < planned.placement.size(); ++i) {
                     if (planned.placement[i].on_clients) line["stages"][i]["clients"] = planned.clients;
                   }
                   append(*events_, line);
                 },
                 [&](const StepReport& step) { append(*metrics_, step_line(time_s, step)); },
                 [&](const EvaluationReport& result) {
                   append(*metrics_, {{"step", result.step},
                                      {"epoch", result.epoch},
                                      {"time_s", time_s},
                                      {name_of(result.source), test_results(result)}});
                 },
                 [&](const RoundReport& round) {
                   Json line = event_line(time_s, {.event = "round", .step = round.step});
                   line["round"] = round.round;
                   line["clients"] = round.clients;
                   if (!round.missing.empty()) line["missing"] = round.missing;
                   append(*events_, line);
                 },
                 [&](const Crossed& crossed) { record_links(time_s, crossed); },
                 [&](const Verdict& verdict) {
                   append(*events_,
                          event_line(time_s, {.event = verdict.stopped_early ? "stopped_early" : "judged",
                                              .step = verdict.best_step}));
                 },
                 [](const Predicted&) {},
                 [](const WorkReport&) {},
                 [&](const DeviceReport& device) {
                   if (device.ready.backend.empty() || !platforms_.insert(platform_of(device)).second) return;
                   append(*events_, event_line(time_s, {.event = "platform", .detail = platform_of(device)}));
                 },
             },
             report);
}

void RunFolder::record_links(double time_s, const Crossed& crossed) {
  constexpr double kIntervalS = 10;
  links_.add(crossed);
  if (time_s < links_due_s_) return;
  try {
    links_due_s_ = time_s + kIntervalS;
    links_.write();
  } catch (const Error&) {
    // A full disk does not end the run. The next report tries again.
    links_due_s_ = time_s;
  }
}

Json RunFolder::finish(double time_s, const Outcome& outcome, const std::vector<FinalModel>& models,
                       const RunStatus& status, int64_t dropped_frames) {
  static constexpr std::array kStatuses = {"finished", "failed", "interrupted"};
  const char* name = kStatuses.at(static_cast<size_t>(outcome.status));
  for (const FinalModel& model : models) {
    if (model.is_changed)
      write_safetensors(folder_ / (model.name + ".safetensors"), {model.result, {{"format", "pt"}}});
  }
  const std::string inexact = status.inexact_reason(experiment_);
  Json summary = {{"version", kRunFolderVersion},
                  {"status", name},
                  {"steps", status.last_step.step},
                  {"exact", inexact.empty()}};
  if (!inexact.empty()) summary["inexact_because"] = inexact;
  if (outcome.failure)
    summary["error"] = {{"code", to_string(outcome.failure->code())}, {"message", outcome.failure->what()}};
  summary["samples_per_s"] = or_null(status.samples_per_s());
  summary["emulated"] = experiment_.is_emulated();
  summary["predicted_step_s"] = or_null(status.predicted_step_s);
  summary["measured_step_s"] = or_null(status.step_s());
  summary["recoveries"] = status.recoveries;
  if (experiment_.clients) {
    summary["rounds"] = status.rounds;
    summary["incomplete_rounds"] = status.incomplete_rounds;
  }
  if (status.evaluation) summary["test_samples"] = status.evaluation->samples;
  if (status.verdict && experiment_.watch) {
    summary["stopped_early"] = status.verdict->stopped_early;
    summary["best"] = {{"step", status.verdict->best_step},
                       {experiment_.watch->score, status.verdict->best_score},
                       {"kept", experiment_.watch->keeps_best}};
  }
  for (const Source source : kSources) {
    if (experiment_.data(source).skipped > 0)
      summary["skipped_samples"][name_of(source)] = experiment_.data(source).skipped;
  }
  summary["skipped_steps"] = status.skipped_steps;
  summary["dropped_frames"] = dropped_frames;
  summary["time_s"] = to_milliseconds(earlier_s_ + time_s);
  metrics_->flush();
  Json validation = status.validation ? test_results(*status.validation) : Json();
  if (status.verdict && experiment_.watch && experiment_.watch->keeps_best)
    validation = validation_at(folder_, status.verdict->best_step);
  for (const FinalModel& model : models) {
    const bool is_scored = status.evaluation && status.evaluation->models.contains(model.name);
    Json& entry = summary["models"][model.name] =
        is_scored ? to_json(status.evaluation->models.at(model.name), true) : Json::object();
    if (const Json& own = validation.contains("models") ? validation["models"][model.name] : validation;
        own.is_object())
      (entry["validation"] = own).erase("samples");
    entry["parameters"] = model.parameters;
    entry["file_bytes"] = model.bytes;
    if (model.latency_ms) entry["latency_s"] = *model.latency_ms / 1000;
  }
  summary["stages"] = stages_of(experiment_.objective.model, status.placement);
  summary["devices"] = Json::object();
  for (const auto& [device, report] : status.devices)
    (summary["devices"][device] = device_summary(report))["emulated"] = experiment_.is_emulated(device);
  links_.write();
  write_text_file(folder_ / "summary.json", dump(summary, 2) + "\n");
  record(time_s, RunEvent{.event = "finished", .step = status.last_step.step, .detail = name});
  return summary;
}

}  // namespace baton
