// The parts of the coordinator that last from the moment when the experiment is fully read until the end. The
// states and the modes of work come and go, and share these.
#pragma once

#include "baton/orchestrator/coordinator/checkpoint_policy.h"
#include "baton/orchestrator/coordinator/early_stopping.h"
#include "baton/orchestrator/coordinator/fault_script.h"
#include "baton/orchestrator/coordinator/placing.h"
#include "baton/orchestrator/coordinator/privacy_budget.h"
#include "baton/orchestrator/coordinator/recoveries.h"
#include "baton/orchestrator/coordinator/site_checks.h"
#include "baton/orchestrator/coordinator/sum_attempt.h"
#include "baton/protocol/privacy/secret.h"

namespace baton {

struct CoordinatorOptions {
  /// Another number at each start.
  uint64_t run = 0;
  /// The token's.
  std::string secret;
  Bindings bindings;
  /// As in a Plan.
  std::string lineage;
  int64_t piece_bytes = kPieceBytes;
  /// The run ends once the devices are measured.
  bool only_measures = false;
  /// Every order gives a WorkReport with the `seconds`, or with the `spans`. Otherwise one now and then has
  /// the spans.
  bool profiles = false;
  bool traces = false;
  /// Differential privacy draws from this, unless an owner does. It is the same at each start of a run.
  Secret privacy_secret;
  DrawRecord draws;
};

/// How far the cache of targets is filled. It holds one phase's at a time.
struct CacheLevel {
  /// Null if the phase has no cache.
  const Segment* filling = nullptr;
  int64_t filled_blocks = 0;

  bool needs_filling() const { return filling != nullptr && filled_blocks < filling->end; }
};

/// What a run keeps, beside its checkpoint, when its experiment is read again for a site's sake.
struct Continuation {
  int64_t reported_step = 0;
  bool has_evaluated = false;
  bool has_run = false;
  DrawRecord draws;
};

struct RunState {
  /// The references must outlive it. Throws if the checkpoint does not fit the model.
  RunState(const work::Prepared& prepared, const std::optional<Continuation>& earlier,
           const CoordinatorOptions& chosen, Membership& agents, Outbox& effects);
  RunState(const RunState&) = delete;
  RunState& operator=(const RunState&) = delete;

  const Experiment& experiment() const { return schedule.experiment(); }
  bool trains() const { return schedule.purpose() == RunSchedule::Purpose::training; }
  bool is_client(const std::string& device) const { return experiment().is_in_group(device); }
  /// The devices that a new run waits for.
  Names first_devices() const;
  /// Only training can take in a site whose data the run has never seen. Other commands send it away.
  void dismiss_if_unknown(const std::string& device);
  /// Whether a site waits with new data, and some training is left to use it.
  bool must_regroup() const;
  /// An agent's failure, as the run's.
  Error failure_of(const std::string& device, const Failure& failure) const;

  /// For a spare or a client, which cannot end a healthy run. Throws only if a new run needs the device.
  void take_failure_of_idle(const std::string& device, const Failure& failure);

  /// Reports the items before `end`, which are done on every device, and takes any checkpoint that is whole
  /// by then. Throws if training has diverged.
  void close_items(int64_t end);
  /// Returns true once, when early stopping or the privacy budget has ended the training. The closing test
  /// must then start anew, from the weights that have been chosen.
  bool apply_early_end();
  bool has_ended_early() const { return early_stopping.has_decided() || is_budget_spent_; }
  /// Whether the newest checkpoint holds all that the segment trains.
  bool has_trained(const Segment& segment) const;
  bool is_segment_done() const;
  bool is_finished() const;
  /// Goes back to the newest checkpoint, and sets `placing` to the segment that comes next from there.
  void rewind();
  /// For secure aggregation, of the round that begins with this item. They last through its replays.
  Commitments& commitments_at(int64_t item);

  void check_invariants() const;

  const RunSchedule& schedule;
  const CoordinatorOptions& options;
  Membership& membership;
  Outbox& outbox;
  Progress progress;
  CheckpointState state;
  CheckpointPolicy checkpoints;
  EarlyStopping early_stopping;
  PrivacyBudget budget;
  DeviceProfiler profiler;
  FaultScript faults;
  Recoveries recoveries;
  SiteChecks sites;
  /// For the segment that runs, or will next.
  std::optional<Placing> placing;
  CacheLevel cache;
  /// The experiment's, with the tokens so far.
  std::optional<Completion> completion;
  /// Some plan has been loaded. Until then a device's failure means a mistake in the experiment.
  bool has_run = false;

 private:
  void end_at_budget();

  bool is_budget_spent_ = false;
  /// By a round's first step. Only the latest are kept.
  std::map<int64_t, Commitments> commitments_;
};

}  // namespace baton
