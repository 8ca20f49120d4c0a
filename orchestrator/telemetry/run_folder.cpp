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

namespace baton {
namespace {

using Json = nlohmann::ordered_json;

constexpr int kRunFolderVersion = 1;

/// Names come from users and peers, and need not be valid UTF-8. A number that is not finite becomes null.
std::string dump(const Json& json, int indent = -1) {
  return json.dump(indent, ' ', false, Json::error_handler_t::replace);
}

Json or_null(const std::optional<double>& value) { return value ? Json(*value) : Json(); }

double to_milliseconds(double seconds) { return std::round(seconds * 1000) / 1000; }

Json test_results(const EvaluationReport& report) {
  Json json = {{"loss", report.loss}};
  if (report.accuracy) json["accuracy"] = *report.accuracy;
  return json;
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
  return line;
}

Json step_line(double time_s, const StepReport& step) {
  Json line = {{"step", step.step}, {"epoch", step.epoch}, {"loss", step.loss},
               {"lr", step.rate},   {"time_s", time_s},    {"gradient_norm", step.gradient_norm}};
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

void RunFolder::check_free(const std::filesystem::path& folder) {
  for (const char* name :
       {"experiment.yaml", "summary.json", "metrics.jsonl", "events.jsonl", "join-token"}) {
    if (std::error_code ignored; !std::filesystem::exists(folder / name, ignored)) continue;
    throw error(Code::usage, "{} already holds a run: it has {}", folder.string(), name)
        .hint("choose another --out folder");
  }
}

RunFolder::RunFolder(std::filesystem::path folder, const Experiment& experiment)
    : folder_(std::move(folder)), experiment_(experiment), model_name_(experiment.model_name) {
  check_free(folder_);
  if (std::error_code ignored; std::filesystem::exists(weights_file(), ignored)) {
    throw error(Code::usage, "the run would overwrite {}", weights_file().string())
        .hint("choose another --out folder");
  }
  make_folder(folder_);
  write_sources(folder_, sources_of(experiment));
  write_text_file(folder_ / "experiment.yaml", to_yaml(experiment.document));
  metrics_.open(folder_ / "metrics.jsonl");
  events_.open(folder_ / "events.jsonl");
}

void RunFolder::publish_token(const std::string& token) const {
  write_text_file(token_file(), token + "\n", Readers::owner);
}

void RunFolder::append(std::ofstream& file, const std::string& line) {
  if (!(file << line << '\n' << std::flush))
    throw error(Code::write, "cannot write to {}: {}", folder_.string(), errno_text());
}

void RunFolder::record(double time_s, const Report& report) {
  time_s = to_milliseconds(time_s);
  std::visit(Overloaded{
                 [&](const RunEvent& event) { append(events_, dump(event_line(time_s, event))); },
                 [&](const Planned& planned) {
                   Json line = event_line(time_s, {"planned"});
                   line["stages"] = stages_of(experiment_.objective.model, planned.placement);
                   append(events_, dump(line));
                 },
                 [&](const StepReport& step) { append(metrics_, dump(step_line(time_s, step))); },
                 [&](const EvaluationReport& result) {
                   append(metrics_, dump({{"step", result.step},
                                          {"epoch", result.epoch},
                                          {"time_s", time_s},
                                          {"test", test_results(result)}}));
                 },
                 [](const DeviceReport&) {},
             },
             report);
}

void RunFolder::finish(double time_s, const Outcome& outcome, const RunStatus& status,
                       int64_t dropped_frames) {
  static constexpr std::array kStatuses = {"finished", "failed", "interrupted"};
  const char* name = kStatuses.at(static_cast<size_t>(outcome.status));
  if (outcome.status == Outcome::Status::finished)
    write_safetensors(weights_file(), {outcome.weights, {{"format", "pt"}}});

  const std::string inexact = status.inexact_reason();
  Json summary = {{"version", kRunFolderVersion},
                  {"status", name},
                  {"steps", status.last_step.step},
                  {"exact", inexact.empty()}};
  if (!inexact.empty()) summary["inexact_because"] = inexact;
  if (outcome.failure)
    summary["error"] = {{"code", to_string(outcome.failure->code())}, {"message", outcome.failure->what()}};
  summary["samples_per_s"] = or_null(status.samples_per_s());
  summary["predicted_step_s"] = nullptr;
  summary["measured_step_s"] = or_null(status.step_s());
  summary["recoveries"] = 0;
  summary["skipped_steps"] = status.skipped_steps;
  summary["dropped_frames"] = dropped_frames;
  summary["time_s"] = to_milliseconds(time_s);
  summary["models"][model_name_] = status.evaluation ? test_results(*status.evaluation) : Json::object();
  summary["models"][model_name_]["parameters"] = experiment_.objective.model.parameter_count();
  summary["stages"] = stages_of(experiment_.objective.model, status.placement);
  summary["devices"] = Json::object();
  for (const auto& [device, report] : status.devices) summary["devices"][device] = device_summary(report);
  write_text_file(folder_ / "summary.json", dump(summary, 2) + "\n");
  record(time_s, RunEvent{.event = "finished", .step = status.last_step.step, .detail = name});
}

}  // namespace baton
