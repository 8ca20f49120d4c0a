// What Baton promises of a run, checked against all that a simulated orchestrator reports and stores. Like
// the run's folder, it outlives the orchestrator's process.
#pragma once

#include "simulation/scenario.h"
#include "simulation/timeline.h"

namespace baton::test {

class Promises {
 public:
  /// If the scenario has no truth yet, this run's becomes it.
  Promises(Scenario& scenario, Timeline& timeline)
      : scenario_(scenario), timeline_(timeline), learns_(scenario.truth.weights.empty()) {}

  /// An orchestrator starts from this step, and takes the logs back to it.
  void start(int64_t step);
  void take(const Report& report);
  void check(const Checkpoint& checkpoint);
  void note_durable(int64_t step) { durable_step_ = step; }
  /// For a run that has finished.
  void check(const Outcome& outcome);

 private:
  bool expects(Scenario::Promise promise) const { return !learns_ && scenario_.promise() == promise; }
  void take_step(const StepReport& step);
  /// What the logged rounds up to this step give without disturbance.
  const TensorMap& state_after_rounds(int64_t step);

  Scenario& scenario_;
  Timeline& timeline_;
  bool learns_;
  int64_t logged_step_ = 0;
  int64_t durable_step_ = 0;
  std::vector<RoundReport> rounds_;
  Ints tokens_;
};

}  // namespace baton::test
