// Training or evaluating with a group of clients: one Round after another, among the clients that are
// enlisted when each begins.
#pragma once

#include "baton/orchestrator/coordinator/absences.h"
#include "baton/orchestrator/coordinator/modes/client_pool.h"
#include "baton/orchestrator/coordinator/modes/round.h"

namespace baton {

class Rounds final : public WorkMode {
 public:
  /// The pool must outlive it.
  Rounds(const ModeContext& context, ClientPool& pool);

  Status advance(bool is_draining) override;
  void complete(Ticket ticket) override;
  void take(work::Answer& answer) override;
  std::optional<std::string> objection(const TensorValue& result) const override;
  bool go_on_without(const std::string& device, const std::string& why) override;
  void check_invariants() const override;

 private:
  void close_items();
  /// Nothing once a round has begun.
  std::optional<Status> begin_round(bool is_draining);
  /// The seats with which a secure sum can be had. Nothing while it must wait for others.
  std::optional<std::vector<int>> seats_for_secure_sum(const std::vector<int>& seats);
  void await(const Names& clients, const std::string& why);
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
  /// While a secure sum waits for certain clients: since when, on the awake clock, and those that were
  /// reported.
  std::optional<std::pair<double, Absences>> waiting_;
  /// Nothing between rounds.
  std::optional<Round> round_;
};

}  // namespace baton
