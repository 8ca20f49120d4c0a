// The batches that a mode has asked for and not yet sent.
#pragma once

#include "baton/orchestrator/coordinator/modes/work_mode.h"

namespace baton {

class BatchQueue {
 public:
  explicit BatchQueue(const ModeContext& context) : context_(context) {}

  /// Has the item's samples loaded, unless that has begun already. Returns whether they are here.
  bool request(const RunSchedule::Item& item);
  /// The same for the item whose order is the next to go out. If its batch lacks answers, it has the devices
  /// write those first, with the weights as all earlier orders leave them.
  bool prepare(const RunSchedule::Item& item);
  bool is_writing() const { return open_calls_ > 0; }
  /// Takes an order that is done. Returns false unless it was one for writing answers.
  bool complete(const Ticket& ticket);
  /// Only once prepare() has returned true or, where no answers are written, request().
  work::Batch pop(const RunSchedule::Item& item);
  /// The client's turn is given up.
  void forget(int client);
  /// Returns false if the answer is to none of its requests. Throws what loading threw, since a data file can
  /// break while the run reads it.
  bool take(work::Answer& answer);

 private:
  /// The item's place in the schedule, and its client and part.
  using Key = std::tuple<int64_t, int, int64_t>;
  static Key key_of(const RunSchedule::Item& item) { return {item.order.sequence, item.client, item.part}; }

  void issue(const RunSchedule::Item& item, const AnswerDraft& draft, const AnswerDraft::Call& call);

  ModeContext context_;
  int64_t open_calls_ = 0;
  std::map<work::Id, Key> loading_;
  /// Nothing while it loads.
  std::map<Key, std::optional<work::Batch>> batches_;
};

}  // namespace baton
