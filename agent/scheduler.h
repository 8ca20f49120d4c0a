// Decides which task runs next on one device. It runs whichever task has its inputs, backward first, with a
// bound on each stage's micro-batches in flight. That one rule gives the 1F1B pipeline, and U-shapes too.
#pragma once

#include <map>
#include <optional>
#include <tuple>
#include <vector>

#include <set>
#include "baton/agent/jobs.h"

namespace baton {

/// A message for another device, or for the orchestrator.
struct Outgoing {
  std::string to;
  Message message;
};

/// Pure logic. What it is given twice, or for an order that is done, changes nothing.
class Scheduler {
 public:
  Scheduler(const Plan& plan, std::string device);

  void add(const Order& order);
  void add(TensorValue tensor);
  void add(const Norms& norms);

  /// The next job, if one can run. Its result must go to finish() before the next call.
  std::optional<Job> next();
  void finish(TaskDone done);
  void finish(const Updated& updated);
  void finish(const Saved& saved);
  void finish(Fed fed);

  std::vector<Outgoing> take_outgoing() { return std::exchange(outgoing_, {}); }

 private:
  /// What the scheduler needs of a graph: for each task, whether it has work and which inputs it waits for.
  struct Needs {
    bool empty = true;
    Names inputs;
  };
  struct Outline {
    std::vector<Lane> lanes;
    int micro_batches = 0;
    std::map<std::pair<Pass, int>, Needs> tasks;  ///< by pass and lane
  };
  struct StageState {
    int index = 0;
    int in_flight = 1;
    std::vector<Outline> graphs;
    std::array<int, 4> done{};  ///< runs of each pass in the current order

    int count(Pass pass) const { return done.at(static_cast<size_t>(pass)); }
  };

  static bool may_start(const StageState& stage, const Outline& graph, Pass pass);
  std::optional<TaskJob> try_task(StageState& stage, Pass pass, const Order& order, bool& progressed);
  void end_task(StageState& stage, Pass pass, const SquaredNorms& norms);
  void deliver(std::vector<TensorValue> tensors);
  void end_order();

  std::string device_;
  Names stage_devices_;
  OptimizerGroups optimizers_;
  double clip_norm_;
  std::set<int> updating_stages_;
  std::set<std::string> updating_devices_;
  std::vector<StageState> stages_;
  int64_t sequence_ = 0;
  std::map<int64_t, Order> orders_;
  std::map<std::tuple<int64_t, int, int>, TensorMap> inbox_;  ///< by sequence, stage and micro-batch
  std::map<int64_t, std::map<int, SquaredNorms>> norms_;      ///< by sequence and stage
  OrderDone report_;
  bool updated_ = false;
  bool feeds_;
  bool fed_ = false;
  std::pair<StageState*, Pass> running_{};
  std::vector<Outgoing> outgoing_;
};

}  // namespace baton
