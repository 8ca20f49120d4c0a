// Early stopping, and keeping the best weights. What it has seen is part of the checkpoint, so a replay or a
// resumed run decides alike.
#pragma once

#include "baton/orchestrator/coordinator/checkpoint_state.h"
#include "baton/orchestrator/coordinator/reports.h"
#include "baton/orchestrator/schedule/run_schedule.h"

namespace baton {

class EarlyStopping {
 public:
  /// These must outlive it. In a run that watches nothing, it lets everything pass.
  EarlyStopping(const RunSchedule& schedule, CheckpointState& state);

  /// Whether it still has to say when the segment's training ends.
  bool is_watching(const Segment& segment) const {
    return awaited_step_ && &segment == &schedule_.segments().back();
  }
  bool has_decided() const { return watch_ != nullptr && !awaited_step_; }
  /// Whether it needs the checkpoint and the evaluation of this step next.
  bool awaits(int64_t step) const { return awaited_step_ == step; }
  /// The first item of the schedule that must wait for its next decision.
  int64_t barrier() const {
    return awaited_step_ ? schedule_.sequence_after_evaluation(*awaited_step_) : INT64_MAX;
  }

  void note(const EvaluationReport& report);
  /// Call it only once the newest checkpoint is on its way to the disk, because at the end it puts the best
  /// weights in that checkpoint's place. Returns the verdict once.
  std::optional<Verdict> decide();
  /// Training ends for another reason. It gives a verdict only if it has gone back to the best weights.
  std::optional<Verdict> give_up();

 private:
  /// What checkpoints store of the evaluations so far.
  struct Record {
    int64_t best_step = 0;
    int64_t evaluations_since_gain = 0;
    float best_score = 0;
    /// The last score that beat the one before by more than `min_delta`.
    float gained_score = 0;
  };

  Record record_with(int64_t step, float score) const;
  /// Copies each trained weight to its place as the best one, or back from there.
  void remember_best_weights();
  void restore_best_weights();

  const RunSchedule& schedule_;
  CheckpointState& state_;
  /// Null if the run watches nothing.
  const Watch* watch_ = nullptr;
  /// Nothing once it has decided.
  std::optional<int64_t> awaited_step_;
  /// Of the awaited step, once that is evaluated.
  std::optional<float> score_;
};

}  // namespace baton
