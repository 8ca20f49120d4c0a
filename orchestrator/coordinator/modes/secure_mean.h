// The end of a round under secure aggregation. The clients' weights have stayed on their devices, and are now
// summed there in four steps. A client that drops out before its masked change has come is left out of the
// mean. After that it counts, whatever becomes of it.
#pragma once

#include "baton/orchestrator/coordinator/modes/turns.h"

namespace baton {

/// The clients that were chosen for a round. Nobody takes the place of an absent one, so that the threshold
/// is over half of the same clients in every replay.
std::vector<int> secure_candidates(const RunSchedule& schedule, int64_t item);

class SecureMean {
 public:
  /// For the round that has these items. The references must outlive it.
  SecureMean(const ModeContext& context, ClientStates& states, int64_t first, int64_t end);

  /// The turn has ended, and its state is sound.
  void add(Turn turn);
  /// Only once no other turn is to come.
  void advance();
  /// Returns false for a ticket that is not its own.
  bool complete(Ticket& ticket);
  void take(work::Answer& answer);

  /// Whether losing the client now would leave it out of the mean.
  bool would_miss(int client) const { return turns_.contains(client) && !changes_.contains(client); }
  /// The client is gone or late. It may have no turn here.
  void drop(int client);
  /// Clients have begun to unmask this round before, and will help only for the same survivors.
  bool is_replay() const { return !context_.run.commitments_at(first_item_).are_none(); }
  /// One that has not answered within the deadline, and that the sum can do without.
  std::optional<int> find_late() const;

  /// Too few clients will unmask it, so the round must be repeated.
  bool has_failed() const { return state_ == State::failed; }
  bool is_done() const { return state_ == State::done; }
  /// Once it is done: the turns that count, and their mean.
  std::map<int, Turn>& turns() { return turns_; }
  Contribution mean() const;
  int64_t clipped_values() const { return mean_.clipped_values; }

 private:
  enum class State : uint8_t { training, asking, unmasking, averaging_on_servers, done, failed };

  double weight_of(int client) const;
  void ask(const std::vector<int>& clients);
  bool take_answer(int client, Ticket& ticket);
  void end_step();
  void unmask(SumTranscript transcript);

  ModeContext context_;
  const Clients& clients_;
  ClientStates& states_;
  int64_t first_item_;
  int64_t last_item_;
  /// Of all candidates, so that no client's rounding depends on who else was there.
  double all_samples_ = 0;
  SumAttempt attempt_;
  State state_ = State::training;
  std::map<int, Turn> turns_;
  /// The clients that have yet to answer this step, and when it began, on the awake clock.
  std::set<int> awaited_;
  double since_ms_ = 0;
  /// The survivors' masked changes, and those of them that can no longer be asked.
  std::map<int, TensorMap> changes_;
  std::set<int> gone_;
  std::optional<work::Id> unmasking_;
  UnmaskedMean mean_;
};

}  // namespace baton
