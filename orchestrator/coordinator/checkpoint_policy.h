// When checkpoints are taken and written, and which of them are on the disk. It lasts for the whole run.
#pragma once

#include "baton/orchestrator/coordinator/outbox.h"
#include "baton/orchestrator/coordinator/pacer.h"

namespace baton {

class CheckpointPolicy {
 public:
  /// The checkpoint of `start_step` is on the disk already. The outbox must outlive the policy.
  CheckpointPolicy(const Recovery& recovery, int64_t start_step, Outbox& outbox)
      : outbox_(outbox), recovery_(recovery), offered_step_(start_step), saved_step_(start_step) {}

  /// Whether the routine calls for a snapshot after this order. `expected` snapshots are on their way.
  bool is_due(int64_t step, bool trains, size_t expected) const;
  Pacer& pacer() { return pacer_; }

  /// Writes the checkpoint if it is new and the disk is free. A slow disk thus gets only the newest.
  void offer(const Checkpoint& newest);
  /// No replay could repeat what led to this step, so training may go on only once it is saved.
  void require(int64_t step) { required_step_ = step; }
  /// Whether the required step is on the disk. If writing failed, this tries again after a pause that doubles
  /// each time (exponential back-off). Throws once it has failed for as long as `recovery.wait`.
  bool insist(const Checkpoint& newest);
  /// Returns false if the answer is to another request than a Store.
  bool take(const work::Answer& answer);

  bool is_writing() const { return writing_.has_value(); }
  /// The step of the last checkpoint that was handed to the disk.
  int64_t offered_step() const { return offered_step_; }
  /// The steps of the newest checkpoint on the disk, and of the one before it.
  int64_t saved_step() const { return saved_step_; }
  int64_t retained_step() const { return retained_step_; }

  void check_invariants() const;

 private:
  /// Writes that have failed in a row.
  struct Failures {
    Error last;
    double since_ms = 0;
    double pause_ms = 0;
    double retry_ms = 0;
  };

  void write(const Checkpoint& checkpoint);
  void note_failure(const Error& failure);

  Outbox& outbox_;
  Recovery recovery_;
  Pacer pacer_;
  std::optional<work::Id> writing_;
  std::optional<Failures> failures_;
  int64_t offered_step_;
  int64_t saved_step_;
  int64_t retained_step_ = 0;
  int64_t required_step_ = 0;
};

}  // namespace baton
