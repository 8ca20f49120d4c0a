// Keeps DP-SGD within its budget through crashes. An exact replay repeats its draws, and costs nothing. The
// same noise on two gradients that differ would cancel, so any other replay draws afresh and is charged
// again.
//
// A draw is a step or, with clients, a round. Draws are reserved on disk before they are ordered, and steps
// some at a time. So after its own crash the orchestrator charges a few more than it has ordered.
#pragma once

#include "baton/engine/base/checksum.h"
#include "baton/orchestrator/coordinator/outbox.h"

namespace baton {

class PrivacyBudget {
 public:
  /// The references must outlive it. In a run that draws no lots, it lets everything pass.
  PrivacyBudget(const RunSchedule& schedule, const DrawRecord& stored, int64_t start_step, Outbox& outbox);

  /// Training goes back to just after this step.
  void rewind(int64_t step);
  /// After that: the lots and the noise will follow from the secret that this stands for.
  void draw_from(const Checksum& secret, int64_t step);
  /// Whether the step, or its round, can be ordered now. It also reserves the draws that come next.
  bool admits(int64_t step);
  void note_ordered(int64_t step);
  /// What the step's lot and noise follow from, with the secret. A site that has grown takes several parts in
  /// one step.
  uint64_t draw_of(int64_t step, int64_t part = 0) const;

  /// Whether no step after this one can be paid for, though the experiment has more.
  bool ends_with(int64_t step) const;
  /// At most what has been spent once this step is done. Nothing without differential privacy.
  std::optional<double> epsilon_after(int64_t step) const;
  /// Of all draws so far. Nothing in a run that draws no lots.
  std::optional<Surcharge> surcharge() const;

  /// The record, with nothing reserved but what is drawn.
  DrawRecord drawn() const;
  /// Returns whether the disk has that.
  bool store_drawn();
  /// At the end it gives back what is reserved and not drawn. Returns whether that is done, or has failed.
  bool settle();
  /// Returns whether the answer was its own. Throws if draws that the run needs could not be reserved.
  bool take(work::Answer& answer);

  void check_invariants() const;

 private:
  /// The number of the draw that has this step.
  int64_t number_of(int64_t step) const { return dp_->releases_until(step) + record_.lost; }
  /// How many of the experiment's releases are whole after this step.
  int64_t done_after(int64_t step) const;
  void store(int64_t reserved);

  const Experiment& experiment_;
  Outbox& outbox_;
  bool draws_lots_;
  DrawRecord record_;
  /// The highest number that has been ordered, or may have been by an earlier orchestrator.
  int64_t drawn_;
  /// Draws up to this number can be ordered, since the disk has them under the present `lost`.
  int64_t granted_ = 0;
  /// The last draw that the budget allows, once that is known.
  std::optional<int64_t> limit_;
  /// The experiment's table, and further entries for draws beyond its steps.
  std::optional<DifferentialPrivacy> dp_;
  /// What it has last asked the disk to take.
  DrawRecord stored_;
  std::optional<work::Id> storing_;
  /// `lost` has changed since that request.
  bool is_storing_outdated_ = false;
  bool is_settling_ = false;
};

}  // namespace baton
