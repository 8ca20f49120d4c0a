#include "baton/orchestrator/run/recorder.h"

#include <nlohmann/json.hpp>

#include "baton/engine/formats/file.h"
#include "baton/engine/platform/system.h"

namespace baton {

Recorder::Recorder(const TrainingOptions& options, double start_ms)
    : options_(options), start_ms_(start_ms), monitor_(options.folder, options.metrics) {}

double Recorder::time_s() const { return (monotonic_ms() - start_ms_) / 1000; }

void Recorder::open(int64_t step) {
  folder_.emplace(options_.folder, step, status_, [this](const Json& line, bool is_new) {
    monitor_.take(line);
    if (is_new && options_.on_log_line) options_.on_log_line(dump(line));
  });
}

void Recorder::begin(const Experiment& experiment) {
  folder_->begin(experiment, status_);
  experiment_ = &experiment;
  monitor_.begin(experiment, status_.last_step.step);
  if (options_.profiles) profile_.emplace();
  if (options_.traces) trace_.emplace(options_.folder / "trace.json", experiment);
}

void Recorder::regroup(const Experiment& experiment) {
  folder_->regroup(experiment);
  experiment_ = &experiment;
}

void Recorder::record(double clock_s, const Report& report) {
  // Agents are still heard while the results are written, but the log ends with its `finished`.
  if (has_concluded_) return;
  status_.take(report);
  folder_->record(time_s(), report);
  monitor_.record(report, status_);
  if (trace_) trace_->take(clock_s, report);
  if (const auto* work = std::get_if<WorkReport>(&report); work != nullptr && profile_) profile_->take(*work);
}

void Recorder::conclude(const Outcome& outcome, int64_t dropped_frames, TrainingResult& result,
                        Observer& observer) {
  has_concluded_ = true;
  status_.surcharge = outcome.surcharge;
  result.status = status_;
  if (trace_) result.trace_note = trace_->finish();
  Json summary;
  try {
    if (experiment_ != nullptr) result.models = final_models(*experiment_, outcome.weights);
    summary = folder_->finish(time_s(), outcome, result.models, status_, dropped_frames);
  } catch (const Error& failure) {
    const Error explained =
        failure.hint(fmt::format("step {} is saved; make room, and go on with --resume", outcome.saved_step));
    folder_->try_to_record_failure(time_s(), outcome.failure.value_or(explained), status_);
    throw Error(explained);
  }
  // The results are safe by now, so what else cannot be written is only a warning.
  try {
    monitor_.finish(summary);
    if (!profile_ || outcome.failure) return;
    const Json profile = profile_->to_json(status_);
    if (profile.is_null()) {
      return observer.on_warning(
          {.message = fmt::format("there is no profile, which leaves out the first {} steps", kWarmUpSteps)});
    }
    result.profile = dump(profile, 2) + "\n";
    write_text_file(options_.folder / "profile.json", result.profile);
  } catch (const Error& failure) {
    observer.on_warning({.message = failure.what()});
  }
}

}  // namespace baton
