// Hands a round's contributions to its Aggregation as they come, so that none has to be held for long. Their
// order fixes the bits of the sum, so one waits here until all clients before it have come or been dropped.
#pragma once

#include "baton/orchestrator/coordinator/modes/client_states.h"

namespace baton {

class RoundSum {
 public:
  /// The references must outlive it. With a secret the round adds noise, even if it has no contribution.
  RoundSum(Outbox& outbox, const ClientStates& states, std::optional<Secret> secret)
      : outbox_(outbox), states_(states), secret_(secret) {}

  void add(int client, Contribution contribution) { waiting_.emplace(client, std::move(contribution)); }
  /// `first_to_come` is the lowest client that may yet contribute, if any may.
  void advance(std::optional<int> first_to_come);
  void take(work::Answer& answer);
  /// Nothing until all contributions are in it.
  const std::optional<RoundOutcome>& outcome() const { return outcome_; }

  void check_invariants() const { BATON_CHECK(!asked_ || outbox_.is_pending(*asked_)); }

 private:
  Outbox& outbox_;
  const ClientStates& states_;
  std::optional<Secret> secret_;
  /// By client.
  std::map<int, Contribution> waiting_;
  /// Null until the first answer. Only slow work looks into it.
  std::shared_ptr<Aggregation> aggregation_;
  std::optional<work::Id> asked_;
  std::optional<RoundOutcome> outcome_;
};

}  // namespace baton
