// The orchestrator's decisions as a state machine: an event in, effects out. It has no sockets, threads,
// clocks or files, and hands all slow work out (work.h). So tests and the simulation drive the same code as
// the real shell in run/session.cpp.
//
// This class only routes events. Its parts are divided by how long they live: Membership for the whole run,
// RunState from when the experiment is fully read, Placing for a phase, and the classes in states/ and modes/
// for one state.
#pragma once

#include "baton/orchestrator/coordinator/states/closing.h"
#include "baton/orchestrator/coordinator/states/delivering.h"
#include "baton/orchestrator/coordinator/states/describing.h"
#include "baton/orchestrator/coordinator/states/generation.h"
#include "baton/orchestrator/coordinator/states/measuring.h"
#include "baton/orchestrator/coordinator/states/regrouping.h"
#include "baton/orchestrator/coordinator/states/waiting.h"

namespace baton {

class Coordinator {
 public:
  /// Time counts from 0 at construction. The first effects come with the first event.
  Coordinator(Outline outline, CoordinatorOptions options);

  /// Never throws: whatever goes wrong closes the run, with an Outcome as the last effect.
  Effects handle(double now_ms, Event event);

  bool has_member(const std::string& device) const { return membership_.has(device) || is_applicant(device); }
  /// "describing", "waiting", "measuring", "generation", "regrouping", "delivering" or "closing".
  std::string_view state_name() const;
  /// Throws if a part is not in order. It holds between any two events.
  void check_invariants() const;

 private:
  void take(AgentMessage& delivery);
  void take(AgentClosed& closed);
  void take(AgentActive& active);
  void take(AgentExit& exit);
  void take(work::Answer& answer);
  void take(event::Released& released) { membership_.release(released.device); }
  void take(Invitations& invitations) { membership_.take(std::move(invitations)); }
  void take(event::Tick& tick);
  void take(event::Interrupted& interrupted);
  void take(event::Aborted& aborted) { throw Error(aborted.failure); }
  void take_heartbeat(Member& member, const Heartbeat& heartbeat);

  bool is_applicant(const std::string& device) const { return membership_.applicants().contains(device); }

  /// Lets the states hear of changes and advance, until none has more to do.
  void settle();
  void pass_on(const Change& change);
  void enter(const next::Begin& begin);
  void enter(next::Wait wait);
  void enter(next::Measure measure);
  void enter(next::Generate generate);
  void enter(next::Regroup /*regroup*/) { state_.emplace<Regrouping>(*run_); }
  void enter(next::Deliver deliver) { state_.emplace<Delivering>(*run_, std::move(deliver.outcome)); }
  void enter(next::Close close);

  StateBase& state() {
    return std::visit([](StateBase& held) -> StateBase& { return held; }, state_);
  }

  Outline outline_;
  CoordinatorOptions options_;
  Outbox outbox_;
  Membership membership_;
  std::optional<RunState> run_;
  std::variant<Describing, Waiting, Measuring, Generation, Regrouping, Delivering, Closing> state_;
  bool is_interrupted_ = false;
};

}  // namespace baton
