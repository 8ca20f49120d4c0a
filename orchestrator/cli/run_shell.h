// The shell that joins sockets, processes, files and the clock to the coordinator.
#pragma once

#include <memory>
#include "baton/engine/platform/file_lock.h"
#include "baton/orchestrator/checkpoints/writer.h"
#include "baton/orchestrator/cli/commands.h"
#include "baton/orchestrator/launch/identity.h"
#include "baton/orchestrator/launch/local_agents.h"
#include "baton/orchestrator/telemetry/display.h"
#include "baton/orchestrator/telemetry/metrics.h"
#include "baton/orchestrator/telemetry/run_folder.h"

namespace baton {

/// Throws if another orchestrator has the folder.
std::unique_ptr<FileLock> lock_run_folder(const std::filesystem::path& folder);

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
  void listen(const RunArguments& arguments);
  Checkpoint load_checkpoint();
  void introduce();
  void record(const Report& report);
  void take(Hub::Event& event);
  void handle(Coordinator::Event event);
  int finish(const Outcome& outcome);

  const Experiment& experiment_;
  double start_ms_;
  double listening_ms_ = 0;
  std::unique_ptr<FileLock> lock_;
  RunIdentity identity_;
  FolderDisk disk_;
  CheckpointStore store_{disk_};
  CheckpointWriter writer_{store_};
  std::optional<Hub> hub_;
  MetricsServer metrics_;
  Display display_;
  RunStatus status_;
  std::optional<RunFolder> folder_;
  std::optional<Coordinator> coordinator_;
  std::optional<LocalAgents> agents_;
  std::optional<Outcome> outcome_;
};

}  // namespace baton
