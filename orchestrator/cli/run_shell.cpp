#include "baton/orchestrator/cli/run_shell.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "baton/engine/base/units.h"
#include "baton/engine/formats/file.h"
#include "baton/engine/platform/child_process.h"
#include "baton/engine/platform/doorbell.h"
#include "baton/engine/platform/system.h"

namespace baton {

RunShell::RunShell(const RunArguments& arguments, const Program& program, std::unique_ptr<FileLock> lock,
                   double start_ms)
    : experiment_(program.experiment()),
      start_ms_(start_ms),
      lock_(std::move(lock)),
      monitor_(experiment_, arguments.out, arguments.metrics),
      session_(program, arguments.out, arguments.listening),
      display_(program, [this] { return monitor_.panel(); }) {
  const bool resumes = lock_ != nullptr;
  if (!resumes) {
    make_folder(arguments.out);
    lock_ = lock_run_folder(arguments.out);
    RunFolder::check_free(arguments.out, experiment_);
  }
  const Checkpoint start = load_checkpoint();
  if (start.step == 0 && RunFolder::read_summary(arguments.out).value("status", "") == "finished") {
    throw error(Code::data, "the finished run in {} has no sound checkpoint to go on from",
                arguments.out.string())
        .hint("start a new run with its weights as 'weights'");
  }
  session_.start_from({.start = start, .profiles = arguments.profiles, .traces = arguments.traces});
  if (arguments.profiles) profile_.emplace();
  folder_.emplace(arguments.out, experiment_, start.step, status_,
                  [this](const Json& line) { monitor_.take(line); });
  if (arguments.traces) trace_.emplace(arguments.out / "trace.json", experiment_);

  record(RunEvent{.event = "serving", .detail = fmt::format("http://{}/metrics", monitor_.address().text())});
  record(RunEvent{.event = "listening", .detail = session_.publish().text()});
  introduce();
  if (resumes) record(RunEvent{.event = "resumed", .step = start.step});
}

int RunShell::run() {
  const int status = finish(session_.run([this](const Report& report) { record(report); }));
  monitor_.see_off();
  return status;
}

Checkpoint RunShell::load_checkpoint() {
  std::vector<Warning> warnings;
  Checkpoint start = session_.store().load(warnings).value_or(Checkpoint{});
  for (const Warning& warning : warnings) fmt::print(stderr, "{}\n", warning.render());
  if (start.step <= experiment_.steps()) return start;
  throw error(Code::value, "the run has already done {} steps, but the experiment now has only {}",
              start.step, experiment_.steps());
}

double RunShell::time_s() const { return (monotonic_ms() - start_ms_) / 1000; }

void RunShell::introduce() {
  for (const Part& part : experiment_.objective.parts) {
    if (part.model.parameter_count() == 0) continue;
    display_.say(fmt::format("Training '{}', {} parameters, on {} samples", part.name,
                             format_count(part.model.parameter_count()),
                             format_count(experiment_.objective.data.samples())));
  }
  display_.say(fmt::format("Watch it at http://{}/ (metrics at /metrics)", monitor_.address().text()));
  for (const Device& device : experiment_.devices) {
    if (!experiment_.placement.empty() && experiment_.client(device.name) == nullptr &&
        std::ranges::count(experiment_.placement, device.name, &PlacedStage::device) == 0)
      display_.say(fmt::format("Device '{}' has no stage, so it is a spare", device.name));
  }
  if (experiment_.is_emulated())
    display_.say("Some devices or links are emulated, and so are all times of this run");
  for (const std::string& line : session_.instructions()) display_.say(line);
}

void RunShell::record(const Report& report) {
  status_.take(report);
  if (const auto* work = std::get_if<WorkReport>(&report); work != nullptr && profile_) profile_->take(*work);
  folder_->record(time_s(), report);
  monitor_.record(report, status_);
  if (trace_) trace_->take(session_.clock_s(), report);
  display_.record(time_s(), report, status_);
  // The first commands have scrolled away by now.
  const auto* event = std::get_if<RunEvent>(&report);
  if (event != nullptr && event->event == "waiting" && !status_.placement.empty() &&
      experiment_.device(event->device).joins())
    display_.say(session_.instruction(event->device));
}

void RunShell::write_results(const Outcome& outcome, const std::vector<FinalModel>& models) {
  try {
    monitor_.finish(folder_->finish(time_s(), outcome, models, status_, session_.dropped_frames()));
  } catch (const Error& failure) {
    if (!outcome.failure)
      throw failure.hint(
          fmt::format("step {} is saved; make room, and go on with --resume", outcome.saved_step));
  }
}

int RunShell::finish(const Outcome& outcome) {
  const std::vector<FinalModel> models = final_models(experiment_, outcome.weights);
  write_results(outcome, models);
  display_.finish(time_s(), outcome, models, status_);
  if (trace_) display_.say(trace_->finish());
  if (profile_ && !outcome.failure) profile_->finish(status_, folder_->path() / "profile.json");
  const bool would_repeat = outcome.failure && outcome.failure->code() == Code::diverged;
  if (outcome.status != Outcome::Status::finished && outcome.saved_step > 0 && !would_repeat) {
    display_.say(fmt::format("Step {} is saved. To go on: baton run {} --resume", outcome.saved_step,
                             shell_word(folder_->path() / "experiment.yaml")));
  }
  if (outcome.failure) {
    fmt::print(stderr, "{}\n", outcome.failure->render());
    return status_.last_step.step > 0 ? 1 : exit_status(outcome.failure->code());
  }
  if (outcome.status == Outcome::Status::interrupted) return kInterruptedStatus;
  display_.say(fmt::format("Results are in {}; the weights are {}, and report.html shows the run",
                           folder_->path().string(), experiment_.phases.back().students[0] + ".safetensors"));
  return 0;
}

}  // namespace baton
