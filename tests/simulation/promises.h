// What Baton promises of a run, checked against all that a simulated orchestrator reports and stores. Like
// the run's folder, it outlives the orchestrator's process.
#pragma once

#include "baton/orchestrator/privacy/draws.h"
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
  /// For an order that is sent, beside what the disk then has.
  void check(const Order& order, const DrawRecord& stored);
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
  /// By draw: its step, and the number of the plan that first ordered it.
  std::map<uint64_t, std::array<int64_t, 2>>
      draws_;  /// Each step or round, with what sets its draws apart from those of another attempt.
  std::set<std::pair<int64_t, uint64_t>> releases_;

  int64_t plans_ = 0;
  bool is_budget_spent_ = false;
};

}  // namespace baton::test
