// One round of a group of clients. It chooses them, gives each a turn, inspects their uploads and has those
// combined. Every round of training ends in a checkpoint, so no replay goes back past one. An evaluation is a
// round without the uploads.
#pragma once

#include "baton/orchestrator/coordinator/modes/lock_step.h"
#include "baton/orchestrator/coordinator/modes/round_sum.h"

namespace baton {

class Round {
 public:
  /// Begins at the schedule's first item that is not done, among the clients that the turns' seats can run.
  Round(const ModeContext& context, ClientStates& states, Turns& turns);

  /// Issues what can go out now, but no step after `last_step`. Returns whether that held an order back.
  bool issue(int64_t last_step);
  void take(work::Answer& answer);

  /// Items before this one are done.
  int64_t done() const;
  bool is_over() const;
  /// It has lost a client that it could not spare, so it must be repeated.
  bool has_failed() const { return has_failed_; }
  /// Nothing for an evaluation.
  std::optional<RoundReport> report() const { return trains_ ? std::optional(report_) : std::nullopt; }

  /// Whether it can go on with one client less.
  bool can_spare_one() const;
  /// The client's turn has been given up.
  void note_drop(int client, const std::string& why);

  void check_invariants() const;

 private:
  void choose();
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
  /// The clients whose uploads are being looked at.
  std::map<work::Id, int> inspections_;
  RoundSum sum_;
  /// It needs no more turns, and has ordered any checkpoint.
  bool is_closing_ = false;
  bool has_failed_ = false;
  RoundReport report_;
};

}  // namespace baton
