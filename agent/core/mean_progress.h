// Picks the next step of one ShareMean on one client. Pure logic.
#pragma once

#include "baton/agent/core/batch_progress.h"

namespace baton {

/// Lives for one order.
class MeanProgress {
 public:
  /// The next step if it can run, which then counts as begun. The slices that it reads leave the inbox.
  std::optional<MeanJob> next(const PlanOutline& plan, const Order& order, Inbox& inbox);
  /// Whether the last step has begun.
  bool is_complete() const { return !next_; }

 private:
  std::optional<MeanJob::Step> next_ = MeanJob::Step::cut;
};

}  // namespace baton
