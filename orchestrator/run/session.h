// The shell around the coordinator. It joins sockets, processes, files and the clock to it.
//
// One thread runs the loop that sends heartbeats, and does nothing that can block. The coordinator's slow
// work goes to other threads, one for each kind, so that a slow disk holds up no batch and a slow batch no
// plan. The caller's own thread is left for the observer.
#pragma once

#include "baton/engine/formats/spool.h"
#include "baton/engine/platform/file_lock.h"
#include "baton/orchestrator/checkpoints/store.h"
#include "baton/orchestrator/coordinator/effects.h"
#include "baton/orchestrator/launch/identity.h"
#include "baton/orchestrator/launch/launcher.h"
#include "baton/orchestrator/run/scheduled_experiment.h"
#include "baton/orchestrator/run/stop_source.h"

namespace baton {

/// Throws if another orchestrator has the folder.
std::unique_ptr<FileLock> lock_run_folder(const std::filesystem::path& folder);

/// What a session runs, once the experiment is fully read.
struct SessionStart {
  std::shared_ptr<const ScheduledExperiment> scheduled;
  Checkpoint checkpoint;
};

/// What differs between training, evaluating, predicting and measuring. The functions are all called on one
/// thread, which is neither the loop's nor the caller's. If one throws, the run fails.
struct SessionHooks {
  /// Reads the rest of the experiment. The observer that it is given may be called on that thread.
  std::function<SessionStart(const Descriptions&, Observer&)> prepare;
  /// `time_s` is on the coordinator's clock, on which agents give their spans. May be empty, as may
  /// `conclude`.
  std::function<void(double time_s, const Report&)> record;
  std::function<void(const Outcome&, Observer&)> conclude;
  /// For training: reads the experiment again with a site's new description, to go on from the checkpoint. If
  /// it throws, only that site is turned away.
  std::function<SessionStart(const Descriptions&, const Checkpoint&, Observer&)> regroup;
  /// For training: gives the files of the final model, as work::Exported has them. If it throws, no site gets
  /// one.
  std::function<TensorMap(const TensorMap& weights)> export_model;
  /// Where checkpoints go. Null if nothing is trained.
  CheckpointStore* store = nullptr;
};

struct SessionOptions {
  /// It ends once the devices are measured.
  bool only_measures = false;
  /// As `baton run` has them.
  bool profiles = false;
  bool traces = false;
};

class Session {
 public:
  /// Listens, and writes nothing yet.
  Session(Outline outline, std::filesystem::path folder, const Listening& listening);

  /// Writes the token. The folder must be locked.
  Invitation publish();
  /// Launches the agents, and returns once the run has ended and they have left.
  Outcome run(const SessionOptions& options, const SessionHooks& hooks, Observer& observer,
              const StopSource& stop);
  /// Any thread may call it.
  int64_t dropped_frames() const { return dropped_frames_; }

 private:
  class Loop;

  Rendezvous rendezvous() const;

  Outline outline_;
  std::filesystem::path folder_;
  Listening listening_;
  RunIdentity identity_;
  Spool spool_;
  std::optional<WebEntrance> web_;
  std::unique_ptr<Hub> hub_;
  std::atomic<int64_t> dropped_frames_ = 0;
};

/// Runs an evaluation, a prediction or only the measuring on the devices of the run in `folder`. Throws its
/// failure, or Cancelled.
Outcome run_on_devices(Outline outline, const std::filesystem::path& folder, const Listening& listening,
                       const SessionOptions& options, SessionHooks hooks, Observer& observer,
                       const StopSource& stop);

}  // namespace baton
