// A session of training, with its run folder, its metrics and its display.
#pragma once

#include "baton/orchestrator/cli/commands.h"
#include "baton/orchestrator/cli/session.h"
#include "baton/orchestrator/telemetry/display.h"
#include "baton/orchestrator/telemetry/monitor.h"
#include "baton/orchestrator/telemetry/run_folder.h"
#include "baton/orchestrator/telemetry/step_profile.h"
#include "baton/orchestrator/telemetry/trace_file.h"

namespace baton {

class RunShell {
 public:
  /// `lock` is null for a new run, whose folder is made only once the ports are taken. `start_ms` is when the
  /// command began.
  RunShell(const RunArguments& arguments, const Program& program, std::unique_ptr<FileLock> lock,
           double start_ms);

  /// Returns the exit status.
  int run();

 private:
  double time_s() const;
  Checkpoint load_checkpoint();
  void introduce();
  void record(const Report& report);
  void write_results(const Outcome& outcome, const std::vector<FinalModel>& models);
  int finish(const Outcome& outcome);

  const Experiment& experiment_;
  double start_ms_;
  std::unique_ptr<FileLock> lock_;
  Monitor monitor_;
  Session session_;
  Display display_;
  RunStatus status_;
  std::optional<RunFolder> folder_;
  std::optional<StepProfile> profile_;
  std::optional<TraceFile> trace_;
};

}  // namespace baton
