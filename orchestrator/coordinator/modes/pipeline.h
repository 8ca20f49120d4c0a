// Training, evaluating or predicting without clients. Each item of the schedule is one order to all devices,
// and several are out at a time. Some orders also ask for a snapshot, which becomes a checkpoint.
#pragma once

#include "baton/orchestrator/coordinator/modes/batch_queue.h"

namespace baton {

class Pipeline final : public WorkMode {
 public:
  explicit Pipeline(const ModeContext& context);

  Status advance(bool is_draining) override;
  void complete(Ticket ticket) override;
  void take(work::Answer& answer) override { batches_.take(answer); }
  void check_invariants() const override;

 private:
  void close_items();
  Status issue_orders(bool is_draining);
  int64_t orders_ahead() const;
  /// Whether a checkpoint of all that has been ordered is whole or on its way.
  bool is_covered() const;
  bool wants_snapshot(const RunSchedule::Item& item, bool is_draining) const;

  ModeContext context_;
  RunState& run_;
  const Segment& segment_;
  const Names devices_;
  BatchQueue batches_;
  int64_t next_item_;
  /// When the last item was done, and how long it took.
  double last_done_ms_;
  double item_ms_ = 0;
};

}  // namespace baton
