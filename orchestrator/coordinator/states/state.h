// What the coordinator's states have in common. Each state is a class with the fields that only it needs,
// made when the state is entered and destroyed when it is left, so nothing is ever reset by hand.
//
//   Describing -> Waiting <-> Measuring
//                 Waiting <-> Generation
//                 Waiting <-> Regrouping
//                 Waiting  -> Delivering        any of them -> Closing
//
// A state that meets a final fault throws an Error, which closes the run.
#pragma once

#include "baton/orchestrator/coordinator/run_state.h"

namespace baton {

namespace next {

/// The experiment is fully read, so the run can begin.
struct Begin {
  work::Prepared prepared;
  /// The owners whose present agents have said what the experiment knows of their data.
  Names described;
  /// Set if it has been read again.
  std::optional<Continuation> earlier;
};

struct Wait {
  /// These devices get `grace_ms` to come, before the run goes on without them.
  Names expected;
  double grace_ms = 0;
};

struct Measure {
  Names devices;
};

struct Generate {
  std::shared_ptr<const Deployment> deployment;
};

struct Regroup {};

struct Deliver {
  Outcome outcome;
};

struct Close {
  Outcome outcome;
};

}  // namespace next

using Transition = std::variant<next::Begin, next::Wait, next::Measure, next::Generate, next::Regroup,
                                next::Deliver, next::Close>;

/// A state ignores the events that it does not override.
class StateBase {
 public:
  StateBase() = default;
  virtual ~StateBase() = default;
  StateBase(const StateBase&) = delete;
  StateBase& operator=(const StateBase&) = delete;

  virtual void take_change(const Change& /*change*/) {}
  /// An answer to a request of an earlier state changes nothing.
  virtual void take_answer(work::Answer& /*answer*/) {}
  /// A message of the current generation, other than a heartbeat.
  virtual void hear(Member& /*member*/, Message& /*message*/) {}
  /// The member has computed or received something, or a part of a large message has come from it.
  virtual void note_work(const Member& /*member*/) {}
  virtual void note_upload(const Member& /*member*/) {}
  virtual void tick() {}
  /// Called after every event, once the state has heard of all changes.
  virtual void advance() {}
  /// Returns whether the state will end by itself soon, with its work saved.
  virtual bool drain() { return false; }
  /// Whether the device has work to finish before it may leave.
  virtual bool needs(const std::string& /*device*/) const { return false; }
  virtual void check_invariants() const {}

  /// Set once the state is over.
  std::optional<Transition>& transition() { return transition_; }

 protected:
  void leave_for(Transition next) {
    if (!transition_) transition_ = std::move(next);
  }

 private:
  std::optional<Transition> transition_;
};

}  // namespace baton
