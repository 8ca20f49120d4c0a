// All that a run of training writes and serves about itself: its logs, its page and metrics, its trace and
// profile, and in the end its results. One thread at a time calls it.
#pragma once

#include "baton/orchestrator/monitor/monitor.h"
#include "baton/orchestrator/records/run_folder.h"
#include "baton/orchestrator/records/step_profile.h"
#include "baton/orchestrator/records/trace_file.h"
#include "baton/orchestrator/run/train.h"

namespace baton {

class Recorder {
 public:
  /// Serves the page at once, and writes nothing yet. `start_ms` is when the call began.
  Recorder(const TrainingOptions& options, double start_ms);

  Monitor& monitor() { return monitor_; }
  const RunStatus& status() const { return status_; }

  /// Opens the log of events, for a run that goes on after `step`. The folder must be locked.
  void open(int64_t step);
  /// The experiment is fully read. It must outlive the recorder.
  void begin(const Experiment& experiment);
  /// As in RunFolder.
  void regroup(const Experiment& experiment);
  /// `clock_s` is the coordinator's time.
  void record(double clock_s, const Report& report);
  /// Writes the weights, if the run has finished, and the summary. Fills in what `result` says of those.
  void conclude(const Outcome& outcome, int64_t dropped_frames, TrainingResult& result, Observer& observer);

 private:
  double time_s() const;

  const TrainingOptions& options_;
  double start_ms_;
  /// Null until begin().
  const Experiment* experiment_ = nullptr;
  Monitor monitor_;
  RunStatus status_;
  std::optional<RunFolder> folder_;
  std::optional<StepProfile> profile_;
  std::optional<TraceFile> trace_;
  bool has_concluded_ = false;
};

}  // namespace baton
