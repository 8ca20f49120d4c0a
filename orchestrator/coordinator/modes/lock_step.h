// A round of data_parallel: all its clients run an item, upload, and get the mean before the next one.
#pragma once

#include "baton/orchestrator/coordinator/modes/turns.h"

namespace baton {

class LockStep {
 public:
  /// For the turns that are under way, which have these items. The references must outlive it.
  LockStep(const ModeContext& context, const ClientStates& states, Turns& turns, int64_t first, int64_t end)
      : context_(context),
        clients_(*context.run.experiment().clients),
        states_(states),
        turns_(turns),
        item_(first),
        end_(end) {}

  /// As in Turns.
  bool issue(int64_t last_step);
  /// Returns a client that must be dropped, since its upload is not finite while another's is. If none can be
  /// spared, all skip the step instead.
  std::optional<int> take(work::Answer& answer, bool can_spare_one);
  /// A client has been dropped, and a mean that is under way has its gradient in it.
  void forget_mean() { averaging_.reset(); }
  /// The first item that has not had its mean.
  int64_t item() const { return item_; }

  void check_invariants() const;

 private:
  int64_t step() const { return context_.run.schedule.at(item_).order.step; }
  /// Each returns whether the lock step has moved on.
  bool send_batches();
  bool average_uploads();
  void send_means(const TensorMap& means);
  void move_on();

  ModeContext context_;
  const Clients& clients_;
  const ClientStates& states_;
  Turns& turns_;
  int64_t item_;
  int64_t end_;
  bool are_batches_out_ = false;
  /// What this step's mean gradient is multiplied by.
  double step_weight_ = 1;
  std::optional<work::Id> averaging_;
};

}  // namespace baton
