// A round of data_parallel: all its clients run an item, and apply the mean of that, before the next one.
#pragma once

#include "baton/orchestrator/coordinator/modes/step_mean.h"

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
  /// A client whose part in the mean is not finite, while another's is. Unless it is dropped before the next
  /// issue(), all skip the step.
  std::optional<int> faulty() const;
  void take(work::Answer& answer);
  /// Returns false for a ticket that is not its own.
  bool complete(const Ticket& ticket) { return mean_ && mean_->complete(ticket); }
  /// A client has been dropped, and a mean that is under way has its gradient in it.
  void forget_mean();
  /// The first item that has not had its mean.
  int64_t item() const { return item_; }

  void check_invariants() const;

 private:
  int64_t step() const { return context_.run.schedule.at(item_).order.step; }
  /// Each returns whether the lock step has moved on.
  bool send_batches();
  bool average();
  bool begin_mean();
  void apply_mean(const StepMean::Outcome& outcome, double factor);
  void move_on();

  ModeContext context_;
  const Clients& clients_;
  const ClientStates& states_;
  Turns& turns_;
  int64_t item_;
  int64_t end_;
  bool are_batches_out_ = false;
  std::optional<StepMean> mean_;
};

}  // namespace baton
