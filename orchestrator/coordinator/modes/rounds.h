// Training or evaluating with a group of clients: one Round after another, among the clients that are
// enlisted when each begins.
#pragma once

#include "baton/orchestrator/coordinator/modes/client_pool.h"
#include "baton/orchestrator/coordinator/modes/round.h"

namespace baton {

class Rounds final : public WorkMode {
 public:
  /// The pool must outlive it.
  Rounds(const ModeContext& context, ClientPool& pool);

  Status advance(bool is_draining) override;
  void complete(Ticket ticket) override { turns_.complete(std::move(ticket)); }
  void take(work::Answer& answer) override;
  std::optional<std::string> objection(const TensorValue& result) const override;
  bool go_on_without(const std::string& device, const std::string& why) override;
  void check_invariants() const override;

 private:
  void close_items();
  /// Nothing once a round has begun.
  std::optional<Status> begin_round(bool is_draining);
  void issue_orders();
  /// Whether the round, if there is one, can go on with one client less.
  bool can_spare_one() const { return !round_ || round_->can_spare_one(); }
  void drop(int client, const std::string& why);
  /// Drops one client that has passed the deadline, or whose gradients stay non-finite. Returns whether it
  /// has.
  bool drop_one_hopeless();

  ModeContext context_;
  RunState& run_;
  const Clients& clients_;
  ClientPool& pool_;
  ClientStates states_;
  Turns turns_;
  /// The names and types of the results that the stages give.
  std::multimap<std::string, TensorType> results_;
  /// Nothing between rounds.
  std::optional<Round> round_;
};

}  // namespace baton
