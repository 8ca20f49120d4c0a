// Early stopping, and keeping the best weights. What it has seen is part of the checkpoint, so a replay or a
// resumed run decides alike.
#pragma once

#include "baton/orchestrator/checkpoints/vault.h"
#include "baton/orchestrator/coordinator/reports.h"
#include "baton/orchestrator/planner/program.h"

namespace baton {

class Judge {
 public:
  /// These must outlive it. In a run that watches nothing, it lets everything pass.
  Judge(const Program& program, Vault& vault);

  /// Whether it still has to say when the segment's training ends.
  bool is_watching(const Segment& segment) const {
    return watch_ != nullptr && !is_over_ && &segment == &program_.segments().back();
  }
  bool is_over() const { return is_over_; }
  /// The step whose checkpoint and evaluation it needs next, and the first item that must wait for that.
  int64_t awaited_step() const { return watch_ == nullptr || is_over_ ? -1 : awaited_step_; }
  int64_t barrier() const {
    return awaited_step() < 0 ? INT64_MAX : program_.sequence_after_evaluation(awaited_step_);
  }

  void note(const EvaluationReport& report);
  /// Call it only once the newest checkpoint is on its way to the disk, because at the end it puts the best
  /// weights in its place. Returns the verdict once.
  std::optional<Verdict> decide();

 private:
  const Program& program_;
  Vault& vault_;
  const Watch* watch_ = nullptr;
  int64_t awaited_step_ = 0;
  std::optional<float> score_;
  bool is_over_ = false;
};

}  // namespace baton
