// The batches that a mode has asked for and not yet sent.
#pragma once

#include "baton/orchestrator/coordinator/modes/work_mode.h"

namespace baton {

class BatchQueue {
 public:
  explicit BatchQueue(const ModeContext& context)
      : outbox_(context.run.outbox), deployment_(context.deployment) {}

  /// Has the item's samples loaded, unless that has begun already. Returns whether they are here.
  bool request(const RunSchedule::Item& item);
  /// Only once request() has returned true.
  work::Batch pop(const RunSchedule::Item& item);
  /// Returns false if the answer is to none of its requests. Throws what loading threw, since a data file can
  /// break while the run reads it.
  bool take(work::Answer& answer);

 private:
  /// The item's place in the schedule, and its client.
  using Key = std::pair<int64_t, int>;
  static Key key_of(const RunSchedule::Item& item) { return {item.order.sequence, item.client}; }

  Outbox& outbox_;
  std::shared_ptr<const Deployment> deployment_;
  std::map<work::Id, Key> loading_;
  /// Nothing while it loads.
  std::map<Key, std::optional<work::Batch>> batches_;
};

}  // namespace baton
