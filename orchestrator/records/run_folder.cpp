#include "baton/orchestrator/records/run_folder.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <cmath>

#include "baton/engine/base/overloaded.h"
#include "baton/engine/formats/file.h"
#include "baton/orchestrator/experiment/resume.h"
#include "baton/orchestrator/experiment/sources.h"
#include "baton/orchestrator/experiment/yaml.h"
#include "baton/orchestrator/records/run_files.h"

namespace baton {
namespace {

double to_milliseconds(double seconds) { return std::round(seconds * 1000) / 1000; }

/// From the log, since an earlier start of the run may have had it.
Json validation_at(const std::filesystem::path& folder, int64_t step) {
  Json found;
  read_log(folder / "metrics.jsonl", [&](const Json& line) {
    if (line.at("step") == step && line.contains("validation")) found = line["validation"];
    return found.is_null();
  });
  return found;
}

Json event_line(double time_s, const RunEvent& event) {
  Json line = {{"time_s", time_s}, {"event", to_string(event.kind)}};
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
  if (step.samples == 0 || step.epsilon) line["loss"] = nullptr;
  if (step.epsilon) line["epsilon"] = *step.epsilon;
  if (!step.phase.empty()) line["phase"] = step.phase;
  if (step.terms.size() > 1) line["terms"] = step.terms;
  if (!std::isfinite(step.gradient_norm)) line["skipped"] = true;
  if (!step.skipped_by.empty()) line["skipped_by"] = step.skipped_by;
  return line;
}

Json plan_line(double time_s, const Experiment& experiment, const Planned& planned) {
  Json line = event_line(time_s, {.kind = EventKind::planned});
  if (!planned.phase.empty()) line["phase"] = planned.phase;
  line["predicted_step_s"] = planned.forecast.step_s;
  for (const auto& [device, load] : planned.forecast.devices) line["predicted_busy_s"][device] = load.busy_s;
  line["bottleneck"] = planned.forecast.bottleneck;
  if (experiment.is_emulated()) line["emulated"] = true;
  if (planned.fills_cache) line["detail"] = "fills the cache";
  line["stages"] = stages_json(experiment.objective.model, planned.placement);
  for (size_t i = 0; i < planned.placement.size(); ++i) {
    if (planned.placement[i].on_clients) line["stages"][i]["clients"] = planned.clients;
  }
  return line;
}

Json round_line(double time_s, const RoundReport& round) {
  Json line = event_line(time_s, {.kind = EventKind::round, .step = round.step});
  line["round"] = round.round;
  line["clients"] = round.clients;
  line["bytes"] = round.bytes;
  if (!round.staleness.empty()) line["staleness"] = round.staleness;
  if (!round.missing.empty()) line["missing"] = round.missing;
  return line;
}

Json evaluation_line(double time_s, const EvaluationReport& result, const RunStatus& status) {
  Json line = {{"step", result.step},
               {"epoch", result.epoch},
               {"time_s", time_s},
               {name_of(result.source), evaluation_json(result)}};
  if (result.round > 0)
    line.update({{"round", result.round}, {"bytes", status.round_bytes}, {"spread", spread_json(result)}});
  return line;
}

void remove_if_there(const std::filesystem::path& file) {
  std::error_code ignored;
  std::filesystem::remove(file, ignored);
}

}  // namespace

bool RunFolder::holds_a_run(const std::filesystem::path& folder) {
  std::error_code ignored;
  return std::filesystem::exists(folder / "experiment.yaml", ignored) &&
         std::filesystem::exists(folder / "sources.json", ignored);
}

void RunFolder::require_run(const std::filesystem::path& folder) {
  if (!holds_a_run(folder))
    throw error(Code::usage, "{} holds no run", folder.string()).hint("name the --out folder of a run");
}

bool RunFolder::is_starting(const std::filesystem::path& folder) {
  std::error_code ignored;
  return std::filesystem::exists(folder / kStartingMarker, ignored) && !holds_a_run(folder);
}

void RunFolder::mark_as_starting(const std::filesystem::path& folder) {
  write_text_file(folder / kStartingMarker, "");
  // These can only be from an earlier run that ended before it began.
  for (const char* name : {"summary.json", "events.jsonl", "metrics.jsonl", kChecksumFile})
    remove_if_there(folder / name);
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

RunFolder::RunFolder(std::filesystem::path folder, int64_t step, RunStatus& status, LineReader reader)
    : folder_(std::move(folder)), status_(&status), reader_(std::move(reader)) {
  status.last_step.step = step;
  const auto keep = [&](const Json& line) {
    earlier_s_ = std::max(earlier_s_, line.value("time_s", 0.0));
    const std::optional<EventKind> kind = parse_event_kind(line.at("event").get<std::string>());
    if (kind == EventKind::round) {
      // A round after the checkpoint will run again, perhaps with other clients.
      if (line.at("step") > step) return false;
      status.take(RoundReport{.round = line.at("round"),
                              .step = line.at("step"),
                              .clients = line.at("clients"),
                              .missing = line.value("missing", Json::object()),
                              .bytes = line.value("bytes", int64_t{0})});
    }
    if (kind == EventKind::recovered || kind == EventKind::added || kind == EventKind::refreshed)
      status.take(RunEvent{
          .kind = *kind, .device = line.value("device", ""), .step = line.value("step", int64_t{0})});
    if (kind == EventKind::platform && step > 0) status.platforms.insert(line.value("detail", ""));
    reader_(line, false);
    return true;
  };
  events_.emplace(folder_ / "events.jsonl", read_log(folder_ / "events.jsonl", keep));
}

void RunFolder::begin(const Experiment& experiment, RunStatus& status) {
  links_.emplace(folder_ / "links.json", experiment, holds_a_run(folder_));
  // The summary goes first, because beside a longer experiment it would say that this too has finished.
  remove_if_there(folder_ / "summary.json");
  write_sources(folder_, sources_of(experiment));
  write_text_file(folder_ / "experiment.yaml", to_yaml(experiment.document));
  remove_if_there(folder_ / kStartingMarker);

  const int64_t step = status.last_step.step;
  const auto keep = [&](const Json& line) {
    // An evaluation after the checkpoint's own step runs again, if the run still has one there.
    if (line.at("step") > step || (line.at("step") == step && !line.contains("loss"))) return false;
    if (line.contains("skipped")) ++status.skipped_steps;
    for (const std::string& client : line.value("skipped_by", Names{}))
      ++status.clients[client].skipped_batches;
    earlier_s_ = std::max(earlier_s_, line.value("time_s", 0.0));
    reader_(line, false);
    return true;
  };
  metrics_.emplace(folder_ / "metrics.jsonl", read_log(folder_ / "metrics.jsonl", keep));
  if (reports_checksums(experiment)) checksums_.emplace(folder_, step);
  experiment_ = &experiment;
}

void RunFolder::regroup(const Experiment& experiment) {
  write_sources(folder_, sources_of(experiment));
  experiment_ = &experiment;
}

void RunFolder::append(RunLog& log, const Json& line) {
  log.append(line);
  reader_(line, true);
}

void RunFolder::record(double time_s, const Report& report) {
  time_s = to_milliseconds(earlier_s_ + time_s);
  const auto note = [&](const RunEvent& event) { append(*events_, event_line(time_s, event)); };
  std::visit(Overloaded{
                 [&](const RunEvent& event) { note(event); },
                 [&](const Planned& planned) {
                   placement_ = planned.placement;
                   append(*events_, plan_line(time_s, *experiment_, planned));
                 },
                 [&](const StepReport& step) {
                   append(*metrics_, step_line(time_s, step));
                   if (checksums_) checksums_->append(logged_form(step, placement_));
                 },
                 [&](const EvaluationReport& result) {
                   append(*metrics_, evaluation_line(time_s, result, *status_));
                 },
                 [&](const RoundReport& round) { append(*events_, round_line(time_s, round)); },
                 [&](const Crossed& crossed) { record_links(time_s, crossed); },
                 [&](const Verdict& verdict) {
                   note({.kind = verdict.stopped_early ? EventKind::stopped_early : EventKind::judged,
                         .step = verdict.best_step});
                 },
                 [](const Predicted&) {},
                 [](const Generated&) {},
                 [](const WorkReport&) {},
                 [&](const DeviceReport& device) {
                   const bool is_new =
                       !device.ready.arithmetic.empty() && platforms_.insert(device.ready.arithmetic).second;
                   if (is_new) note({.kind = EventKind::platform, .detail = device.ready.arithmetic});
                 },
             },
             report);
}

void RunFolder::record_links(double time_s, const Crossed& crossed) {
  constexpr double kIntervalS = 10;
  // No tensor crosses before the experiment is read.
  if (!links_) return;
  links_->add(crossed);
  if (time_s < links_due_s_) return;
  try {
    links_due_s_ = time_s + kIntervalS;
    links_->write();
  } catch (const Error&) {
    // A full disk does not end the run. The next report tries again.
    links_due_s_ = time_s;
  }
}

void RunFolder::write_summary(double time_s, Json& summary) {
  summary["time_s"] = to_milliseconds(earlier_s_ + time_s);
  // A resumed run that ends before its experiment is read has changed nothing, so its last summary still
  // holds.
  const bool keeps_last = experiment_ == nullptr && std::filesystem::exists(folder_ / "summary.json");
  if (!keeps_last) write_text_file(folder_ / "summary.json", dump(summary, 2) + "\n");
  record(time_s,
         RunEvent{.kind = EventKind::finished, .step = summary["steps"], .detail = summary["status"]});
}

Json RunFolder::finish(double time_s, const Outcome& outcome, const std::vector<FinalModel>& models,
                       const RunStatus& status, int64_t dropped_frames) {
  Json summary = brief_summary(outcome, status);
  if (experiment_ != nullptr) {
    write_final_weights(folder_, models);
    metrics_->flush();
    links_->write();
    // With keep_best, the last evaluation is not that of the final weights.
    Json validation = status.validation ? evaluation_json(*status.validation) : Json();
    if (status.verdict && experiment_->watch->keeps_best)
      validation = validation_at(folder_, status.verdict->best_step);
    complete_summary(*experiment_, status, models, std::move(validation), summary);
  }
  summary["dropped_frames"] = dropped_frames;
  write_summary(time_s, summary);
  return summary;
}

void RunFolder::try_to_record_failure(double time_s, const Error& failure, const RunStatus& status) {
  Json summary = brief_summary({.status = Outcome::Status::failed, .failure = failure}, status);
  try {
    write_summary(time_s, summary);
  } catch (const Error&) {
    // There is no room even for that. The caller still reports the failure.
    return;
  }
}

}  // namespace baton
