// Turns the orders that one device gets into jobs, and their results into messages. An order waits for the
// one that it follows. Orders for different copies of the stages run side by side, the oldest first.
//
// A batch that follows a batch waits only stage by stage. So while one step ends, the next can load its
// samples, run its frozen stages, and send off the first micro-batch of a stage that has had its update.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <vector>

#include "baton/agent/core/batch_progress.h"
#include "baton/agent/core/mean_progress.h"
#include "baton/agent/core/outgoing.h"

namespace baton {

/// Pure logic. What it is given twice, or for an order that is over, changes nothing.
class Scheduler {
 public:
  Scheduler(const Plan& plan, std::string device) : plan_(plan, std::move(device)) {}

  void add(const Order& order);
  void add(TensorValue tensor);
  void add(const Norms& norms);
  void add(const Abandon& abandon);

  /// The next job, if one can run. Its result must go to finish() before the next call. A Saved counts as an
  /// empty one.
  std::optional<Job> next();
  void finish(TaskDone done);

  std::vector<Outgoing> take_outgoing() { return std::exchange(outgoing_, {}); }

  /// False if next() has found nothing, and nothing has been added since.
  bool may_have_job() const { return !awake_.empty(); }
  void check_invariants() const;

 private:
  /// What is known of one order that is not over.
  struct OpenOrder {
    /// The steps of an order. Only a RunBatch has tasks.
    enum class Next : uint8_t { start, tasks, update, snapshot, report };

    /// Its tensors, or the news that it is abandoned, may come before the order does.
    std::optional<Order> order;
    bool is_abandoned = false;
    Next next = Next::start;
    Inbox inbox;
    BatchProgress batch;
    MeanProgress mean;
    std::map<int, SquaredNorms> norms;  ///< by stage
    std::set<int> updated_stages;
    OrderDone report;
  };

  bool is_over(int64_t sequence) const { return sequence < oldest_open_ || over_.contains(sequence); }
  /// Marks an order as one that next() must look at. Null if the order is over.
  OpenOrder* wake(int64_t sequence);
  void forget_before(int64_t oldest_open);
  void end(int64_t sequence);

  /// Null unless it is here with its order, and that is a RunBatch.
  const OpenOrder* find_batch(int64_t sequence) const;
  /// The stages that the order before this one still needs. Nothing if this one may not begin at all.
  std::optional<std::set<int>> stages_in_use(const Order& order) const;
  /// A follower that goes before this order's remaining updates.
  std::optional<int64_t> follower_to_go_first(int64_t sequence) const;
  void wake_followers(int64_t sequence);

  std::optional<Job> job_of(int64_t sequence);
  std::optional<Job> advance(OpenOrder& open, const Order& order);
  /// Each of these does one step. It moves `next` on once the step is done, and leaves it if it must wait.
  std::optional<Job> take_step(OpenOrder& open, const Order& order);
  std::optional<Job> start(OpenOrder& open, const Order& order) const;
  std::optional<Job> next_task(OpenOrder& open, const Order& order) const;
  std::optional<Job> update(OpenOrder& open, const Order& order) const;

  void deliver(TaskDone& done, OpenOrder& open, const Order& order);
  void share_norms(TaskDone& done, OpenOrder& open, const Order& order);
  void record_time(const TaskDone& done, OrderDone& report, const Order& order) const;

  PlanOutline plan_;
  std::map<int64_t, OpenOrder> open_;  ///< by sequence
  /// The orders that may be able to go on. Only they are looked at, so a job costs the same with any number
  /// of clients.
  std::set<int64_t> awake_;
  /// The orders that wait for each order.
  std::multimap<int64_t, int64_t> followers_;
  /// All orders before `oldest_open_` are over, and of the later ones those in `over_`.
  int64_t oldest_open_ = 0;
  std::set<int64_t> over_;
  /// The order whose job next() gave last, and that job as a trace names it.
  int64_t running_ = 0;
  Span running_span_;
  std::vector<Outgoing> outgoing_;
};

}  // namespace baton
