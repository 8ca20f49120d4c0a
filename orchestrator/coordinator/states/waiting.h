// Between generations. The run waits for the devices that it needs, has new ones measured, and asks the
// planner for a deployment from the newest checkpoint.
#pragma once

#include "baton/orchestrator/coordinator/absences.h"
#include "baton/orchestrator/coordinator/run_state.h"
#include "baton/orchestrator/coordinator/states/state.h"

namespace baton {

class Waiting final : public StateBase {
 public:
  Waiting(RunState& run, next::Wait wait);

  void take_change(const Change& change) override;
  void take_answer(work::Answer& answer) override;
  void advance() override;
  void check_invariants() const override;

 private:
  /// The devices that the run cannot go on without, and the reason.
  struct Lack {
    Names devices;
    std::string why;
    /// How many of them may stay away.
    int64_t spare = 0;
  };

  /// Whether only clients are absent, and enough others are here for a new run.
  bool has_quorum(const Names& absent) const;
  /// Returns whether some expected device is still given time.
  bool await_expected();
  Names unmeasured_devices() const;
  /// Returns whether it has, so that they must be measured and placed anew.
  bool give_up_gpus(const Names& devices);
  void take_deployment(work::Placed placed);
  Lack find_lack() const;
  void await(const Lack& lack);
  bool has_waited_too_long() const;

  RunState& run_;
  Absences absences_;
  /// On the awake clock.
  double since_ms_;
  Names expected_;
  double grace_ms_;
  /// The planner has not been asked since the devices last changed.
  bool has_news_ = true;
  /// The Place or the Hash that is under way, and between the two the deployment.
  std::optional<work::Id> asked_;
  std::shared_ptr<const Deployment> deployment_;
};

}  // namespace baton
