// Decides which task runs next on one device. It runs whichever task has its inputs, backward first, with a
// bound on each stage's micro-batches in flight. That one rule gives the 1F1B pipeline, and U-shapes too.
// Deferred weight gradients fill the gaps.
// Orders for different copies of its stages run side by side, the oldest first.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <vector>
#include "baton/agent/jobs.h"

namespace baton {

/// A message for another device, or for the orchestrator.
struct Outgoing {
  Party to;
  Message message;
};

/// Pure logic. What it is given twice, or for an order that is over, changes nothing.
class Scheduler {
 public:
  Scheduler(const Plan& plan, std::string device);

  void add(const Order& order);
  void add(TensorValue tensor);
  void add(const Norms& norms);
  void add(const Abandon& abandon);

  /// The next job, if one can run. Its result must go to finish() before the next call. A Saved counts as an
  /// empty one.
  std::optional<Job> next();
  void finish(TaskDone done);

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
  struct StageOutline {
    int index = 0;
    int in_flight = 1;
    std::vector<Outline> graphs;
  };
  /// How often each pass of one stage has begun.
  struct Passes {
    std::array<int, 5> counts{};

    int& operator[](Pass pass) { return counts.at(static_cast<size_t>(pass)); }
  };
  /// What is known of one order. Its tensors may come before it does.
  struct Run {
    enum class Next : uint8_t { opening, tasks, update, snapshot, report };

    std::optional<Order> order;
    bool abandoned = false;
    Next next = Next::opening;
    std::map<int, Passes> passes;                    ///< by stage
    std::map<std::pair<int, int>, TensorMap> inbox;  ///< by stage and micro-batch
    std::map<int, SquaredNorms> norms;               ///< by stage
    OrderDone report;
  };

  bool is_over(int64_t sequence) const { return sequence < oldest_open_ || over_.contains(sequence); }
  /// Null if the order is over.
  Run* stir(int64_t sequence);
  Names devices_of(int stage, const Order& order) const;
  bool exchanges_norms(const Order& order) const;

  std::optional<Job> advance(Run& run, const Order& order);
  /// Nothing if its tensors have not all come.
  static std::optional<StageTensors> take_loads(Run& run, int64_t expected);
  std::optional<Job> open(Run& run, const Order& order);
  std::optional<Job> next_task(Run& run, const Order& order);
  std::optional<TaskJob> try_task(Run& run, const Order& order, const StageOutline& stage, Pass pass,
                                  bool& progressed);
  std::optional<Job> update(Run& run, const Order& order);
  void end(int64_t sequence);

  std::string device_;
  Names stage_devices_;
  std::set<int> client_stages_;
  OptimizerGroups optimizers_;
  double clip_norm_;
  std::set<int> updating_stages_;
  bool updates_ = false;
  bool feeds_;
  bool averages_changes_;
  bool has_versions_;
  int copies_;
  std::vector<StageOutline> stages_;

  std::map<int64_t, Run> runs_;
  /// The orders that may be able to go on. Only they are looked at, so a job costs the same with any number
  /// of clients.
  std::set<int64_t> stirred_;
  /// The orders that wait for each order.
  std::multimap<int64_t, int64_t> followers_;
  std::set<int64_t> over_;
  int64_t oldest_open_ = 0;
  int64_t running_ = 0;
  Span running_span_;
  std::vector<Outgoing> outgoing_;
};

}  // namespace baton
