// One round of a group of clients. It chooses them, gives each a turn, inspects their uploads and has those
// combined. Every round of training ends in a checkpoint, so no replay goes back past one. An evaluation is a
// round without the uploads.
#pragma once

#include "baton/orchestrator/coordinator/modes/lock_step.h"
#include "baton/orchestrator/coordinator/modes/round_sum.h"
#include "baton/orchestrator/coordinator/modes/secure_mean.h"

namespace baton {

class Round {
 public:
  /// Begins at the schedule's first item that is not done, among the clients that the turns' seats can run.
  Round(const ModeContext& context, ClientStates& states, Turns& turns);

  /// Issues what can go out now, but no step after `last_step`. Returns whether that held an order back.
  bool issue(int64_t last_step);
  void take(work::Answer& answer);
  /// Returns false for a ticket that is not its own, but a turn's.
  bool complete(Ticket& ticket) {
    return (secure_ && secure_->complete(ticket)) || (lock_step_ && lock_step_->complete(ticket));
  }

  /// Items before this one are done.
  int64_t done() const;
  bool is_over() const;
  /// It has lost a client that it could not spare, so it must be repeated.
  bool has_failed() const { return has_failed_; }
  /// Nothing for an evaluation.
  std::optional<RoundReport> report() const { return trains_ ? std::optional(report_) : std::nullopt; }

  /// Whether it can go on with one client less.
  bool can_spare_one() const;
  bool has_deadline() const { return !secure_ || !secure_->is_replay(); }
  /// The client's turn has been given up.
  void note_drop(int client, const std::string& why);
  /// For a client whose turn has ended, and who may have a part in a secure sum. Returns false if the round
  /// cannot go on without it.
  bool drop_from_sum(int client, const std::string& why);

  void check_invariants() const;

 private:
  void choose();
  /// Those that the round wants, in the order in which they are chosen, and how many of them.
  std::pair<std::vector<int>, int64_t> candidates() const;
  /// As issue().
  bool issue_in_lock_step(LockStep& lock_step, int64_t last_step);
  /// Returns whether the secure mean is in the sum.
  bool advance_secure_mean();
  /// Whether it takes no more uploads.
  bool is_full() const;
  void inspect_uploads();
  void take_inspection(int client, work::Answer& answer);
  void accept(Turn& turn);
  void reject(const Turn& turn, const std::string& why);
  std::optional<int> first_to_come() const;
  void begin_checkpoint(const RoundOutcome& outcome);

  ModeContext context_;
  const Clients& clients_;
  ClientStates& states_;
  Turns& turns_;
  /// Its items of the schedule.
  int64_t first_;
  int64_t end_;
  bool trains_;
  /// The clients that have or have had a turn, without those that were dropped.
  int64_t taking_part_ = 0;
  std::optional<LockStep> lock_step_;
  /// Until its mean is in the sum.
  std::optional<SecureMean> secure_;
  /// The clients whose uploads are being looked at.
  std::map<work::Id, int> inspections_;
  RoundSum sum_;
  /// It needs no more turns, and has ordered any checkpoint.
  bool is_closing_ = false;
  bool has_failed_ = false;
  RoundReport report_;
};

}  // namespace baton
