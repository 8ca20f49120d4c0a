// The mean of what clients in lock step have computed for one step. Either they upload it and the
// orchestrator takes the mean, or they share it among themselves. Both give the same bits, and neither
// changes any state. So a mean can be given up, and be taken again without a client that has been dropped.
#pragma once

#include "baton/orchestrator/coordinator/modes/turns.h"

namespace baton {

/// Lives for one attempt, among the turns that are under way.
class StepMean {
 public:
  struct Outcome {
    /// What goes to the clients with the order that applies it.
    std::vector<TensorValue> tensors;
    /// The clients whose part in it is not finite.
    std::set<int> not_finite;
    /// All that has crossed for it, and will.
    int64_t bytes = 0;
  };

  /// The mean gradient is multiplied by `factor`. The references must outlive it.
  StepMean(const ModeContext& context, const ClientStates& states, const std::list<Turn>& turns, int64_t item,
           double factor);

  /// Each passes over what is not its own. complete() returns whether the ticket was.
  void take(work::Answer& answer);
  bool complete(const Ticket& ticket);
  void give_up();

  double factor() const { return factor_; }
  /// Nothing until it has been taken.
  const std::optional<Outcome>& outcome() const { return outcome_; }

  void check_invariants() const;

 private:
  void ask_orchestrator(const std::list<Turn>& turns);
  void order_clients(const std::list<Turn>& turns, int64_t item);

  ModeContext context_;
  const ClientStates& states_;
  double factor_;
  std::vector<int> clients_;
  int64_t uploaded_bytes_ = 0;
  /// One of these is set while it is under way.
  std::optional<work::Id> request_;
  std::optional<int64_t> sequence_;
  std::optional<Outcome> outcome_;
};

}  // namespace baton
