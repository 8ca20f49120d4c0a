// Picks the next task of one batch on one device. It takes whichever task has its inputs, backward passes
// first, but a forward pass after each, with a bound on each stage's micro-batches in flight. That one rule
// gives the 1F1B pipeline, and U-shapes too. Deferred weight gradients fill the gaps. Pure logic.
#pragma once

#include <array>
#include <deque>
#include <map>
#include <optional>

#include "baton/agent/core/jobs.h"
#include "baton/agent/core/plan_outline.h"

namespace baton {

/// The tensors that have come for one order, by stage and micro-batch.
using Inbox = std::map<std::pair<int, int>, TensorMap>;

/// Lives for one order, whose work is a RunBatch.
class BatchProgress {
 public:
  /// What earlier orders leave to this one.
  struct Limits {
    /// These begin no task.
    std::set<int> stages_in_use;
    /// Without it, no stage begins its last pass.
    bool may_finish = true;
  };

  /// The next task that can run, which then counts as begun. Its inputs leave the inbox unless a later pass
  /// reads them too.
  std::optional<TaskJob> next_task(const std::vector<StageOutline>& stages, const Order& order, Inbox& inbox,
                                   const Limits& limits);
  /// The next portions that a replica can add to its slice of the sums. They leave the inbox.
  std::optional<SumJob> next_sum(const std::vector<StageOutline>& stages, const Order& order, Inbox& inbox);
  /// Whether the stage has begun this pass, for any micro-batch.
  bool has_begun(int stage, Pass pass) const { return count_begun(stage, pass) > 0; }
  bool has_begun_all_forward(const std::vector<StageOutline>& stages, int graph) const;
  /// Whether every stage has begun its last pass.
  bool is_complete(const std::vector<StageOutline>& stages) const;

 private:
  /// How often each pass of one stage has begun.
  struct Begun {
    std::array<int, 5> counts{};

    int& operator[](Pass pass) { return counts.at(static_cast<size_t>(pass)); }
    int operator[](Pass pass) const { return counts.at(static_cast<size_t>(pass)); }
  };
  struct Task {
    const StageOutline* stage = nullptr;
    const GraphOutline* graph = nullptr;
    Pass pass = Pass::prepare;
    int micro_batch = kOncePerStep;
    int lane = 0;
    /// Among the micro-batches that run here.
    int place = 0;

    const TaskOutline& outline(Pass of) const { return graph->tasks.at({of, lane}); }
  };

  std::optional<Task> find_ready(const std::vector<StageOutline>& stages, int graph, const Inbox& inbox,
                                 const Limits& limits);
  std::optional<Task> ready_task(const StageOutline& stage, int graph, Pass pass, const Inbox& inbox);
  int count_begun(int stage, Pass pass) const;
  static int most_begun(Pass pass, const Begun& begun, int micro_batches, int in_flight);
  void begin(const Task& task);
  static std::optional<TaskCall::Turn> turn_of(const Task& task);
  static TensorMap take_inputs(const Task& task, Inbox& inbox);

  std::map<int, Begun> begun_;  ///< by stage
  /// The stage whose backward pass began last, until a forward pass does.
  const StageOutline* gone_backward_ = nullptr;
  /// The parts of the task that is under way, which go before any other task.
  std::deque<TaskJob> further_parts_;
  /// By stage and bucket: the portion after those that have been added.
  std::map<std::pair<int, int>, int> added_;
};

}  // namespace baton
