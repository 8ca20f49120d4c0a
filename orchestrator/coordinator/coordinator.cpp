#include "baton/orchestrator/coordinator/coordinator.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "baton/engine/base/current_error.h"

namespace baton {
namespace {

/// How long the run gives its devices to come, before it goes on without them.
double first_grace_ms(const RunState& run) {
  const Recovery& recovery = run.experiment().recovery;
  if (!run.trains()) return recovery.wait_is_stated ? static_cast<double>(recovery.wait_ms) : INFINITY;
  // A new run waits for all its devices. One that goes on may have lost some for good.
  const Bindings& earlier = run.options.bindings;
  const auto has_joined_before = [&](const std::string& device) {
    return !run.membership.device(device).joins() || earlier.contains(device);
  };
  const bool goes_on = run.progress.step() > 0 ||
                       (!earlier.empty() && std::ranges::all_of(run.first_devices(), has_joined_before));
  return goes_on ? 2 * static_cast<double>(recovery.heartbeat_timeout_ms) : INFINITY;
}

}  // namespace

Coordinator::Coordinator(Outline outline, CoordinatorOptions options)
    : outline_(std::move(outline)),
      options_(std::move(options)),
      outbox_(options_.run, outline_.recovery),
      membership_(outline_, options_.secret, options_.bindings, outbox_),
      state_(std::in_place_type<Describing>, outline_, membership_, outbox_) {}

Effects Coordinator::handle(double now_ms, Event event) {
  if (const auto* closing = std::get_if<Closing>(&state_); closing != nullptr && closing->has_ended())
    return {};
  outbox_.set_time(now_ms);
  try {
    std::visit([this](auto& known) { take(known); }, event);
    settle();
  } catch (...) {
    enter(next::Close{{.status = Outcome::Status::failed, .failure = current_error()}});
    settle();
  }
  return outbox_.take();
}

void Coordinator::settle() {
  while (true) {
    std::optional<Transition>& pending = state().transition();
    if (pending) {
      // Entering a state destroys the one that holds the transition.
      Transition transition = *std::move(pending);
      std::visit([this](auto& next) { enter(std::move(next)); }, transition);
    } else if (membership_.has_changes()) {
      pass_on(membership_.next_change());
    } else {
      state().advance();
      if (!pending && !membership_.has_changes()) break;
    }
  }
  if (run_) run_->checkpoints.offer(run_->state.newest());
}

void Coordinator::pass_on(const Change& change) {
  if (change.kind == Change::Kind::applied) {
    run_->sites.ask(change.device);
    return;
  }
  if (run_ && change.kind == Change::Kind::joined) {
    run_->dismiss_if_unknown(change.device);
    run_->faults.emulate(change.device);
    // It may have come back with other limits.
    run_->profiler.note_return(change.device);
    if (run_->placing) run_->placing->readmit(change.device);
  }
  state().take_change(change);
}

void Coordinator::enter(const next::Begin& begin) {
  const Experiment& experiment = begin.prepared.schedule->experiment();
  membership_.keep_only(experiment.devices);
  run_.emplace(begin.prepared, begin.earlier, options_, membership_, outbox_);
  if (run_->trains()) membership_.screen(run_->sites.sites(), begin.described);
  if (begin.earlier) {
    // The site for whose sake the experiment was read again is let in as soon as it has answered once more.
    enter(next::Wait{.expected = keys_of(membership_.applicants()),
                     .grace_ms = static_cast<double>(experiment.recovery.heartbeat_timeout_ms)});
    return;
  }
  for (const Device& device : experiment.devices) {
    if (membership_.has(device.name)) {
      run_->faults.emulate(device.name);
      run_->dismiss_if_unknown(device.name);
    } else if (!device.joins()) {
      outbox_.add(effect::Launch{device.name});
    }
  }
  enter(next::Wait{.expected = run_->first_devices(), .grace_ms = first_grace_ms(*run_)});
}

void Coordinator::enter(next::Wait wait) {
  if (is_interrupted_ && !run_->is_finished()) {
    enter(next::Close{{.status = Outcome::Status::interrupted}});
    return;
  }
  state_.emplace<Waiting>(*run_, std::move(wait));
  for (const std::string& device : keys_of(membership_.members())) {
    if (membership_.members().at(device).is_leaving())
      membership_.let_leave(device, "its stages are handed over");
  }
}

void Coordinator::enter(next::Measure measure) {
  state_.emplace<Measuring>(*run_, std::move(measure.devices));
}

void Coordinator::enter(next::Generate generate) {
  state_.emplace<Generation>(*run_, std::move(generate.deployment));
}

void Coordinator::enter(next::Close close) {
  // The first cause of the end is the one that counts.
  if (std::holds_alternative<Closing>(state_)) return;
  state_.emplace<Closing>(run_ ? &*run_ : nullptr, membership_, outbox_, std::move(close.outcome));
}

void Coordinator::take(AgentMessage& delivery) {
  Envelope& envelope = delivery.envelope;
  Message& message = envelope.message;
  if (const auto* hello = std::get_if<Hello>(&message)) {
    membership_.greet(delivery, *hello);
    return;
  }
  Member* member = membership_.find_by_key(delivery.key);
  if (member == nullptr || envelope.run != outbox_.run() || envelope.session != member->session) return;
  member->heard_ms = outbox_.awake_ms();
  if (const auto* heartbeat = std::get_if<Heartbeat>(&message)) {
    take_heartbeat(*member, *heartbeat);
    return;
  }

  if (is_applicant(member->name())) {
    run_->sites.hear(std::string(member->name()), message);
    return;
  }

  // What has crossed a link has crossed it, in whichever generation.
  const Party sender = Party::device(member->name());
  if (const auto* done = std::get_if<OrderDone>(&message)) outbox_.crossed().add(sender, done->crossings);
  if (const auto* snapshot = std::get_if<Snapshot>(&message))
    outbox_.crossed().add(sender, snapshot->crossings);
  if (envelope.generation != outbox_.generation()) return;

  if (const auto* ping = std::get_if<Ping>(&message)) {
    membership_.send(sender.name(), Pong{.number = ping->number, .time_ms = outbox_.now_ms()});
    const bool only_follows_round_trip = ping->number < 0;
    if (only_follows_round_trip) return;
  }
  if (const auto* failure = std::get_if<Failure>(&message);
      failure != nullptr && failure->code == Code::lost) {
    // Its GPU has failed. It may come back with its CPU, unless it was told to use nothing else.
    membership_.lose(sender.name(), failure->message, failure->is_final ? Message(*failure) : Reconnect{});
    return;
  }
  state().hear(*member, message);
}

void Coordinator::take_heartbeat(Member& member, const Heartbeat& heartbeat) {
  const bool has_worked = membership_.take_heartbeat(member, heartbeat);
  if (has_worked && is_applicant(member.name())) {
    run_->sites.note_work(member.name());
  } else if (has_worked) {
    state().note_work(member);
  }
  if (member.is_leaving() && !state().needs(member.name()))
    membership_.let_leave(member.name(), "it has no stages to hand over");
}

void Coordinator::take(AgentClosed& closed) {
  const Member* member = membership_.find_by_key(closed.key);
  if (member == nullptr) return;
  if (std::holds_alternative<Closing>(state_)) {
    // The run needs nothing more from it, so that is no loss.
    membership_.dismiss(member->name(), Reconnect{});
  } else {
    membership_.lose(member->name(), "its connection closed");
  }
}

void Coordinator::take(AgentActive& active) {
  Member* member = membership_.find_by_key(active.key);
  if (member == nullptr) return;
  member->heard_ms = outbox_.awake_ms();
  if (is_applicant(member->name())) {
    run_->sites.note_work(member->name());
  } else {
    state().note_upload(*member);
  }
}

void Coordinator::take(AgentExit& exit) {
  if (std::holds_alternative<Closing>(state_) || !membership_.is_listed(exit.device)) return;
  const bool has_begun = run_ && (run_->has_run || run_->progress.step() > 0);
  if (exit.failure && !has_begun) throw Error(*exit.failure);
  membership_.take_exit(exit);
  // Membership reports the loss of an agent that it has known, and the fault script its own kills.
  if (exit.cause == AgentExit::Cause::scripted || membership_.has_ever_joined(exit.device)) return;

  // To end by itself before it ever joined points to a mistake in its launch. Only a run that has begun goes
  // on without a machine that is down.
  const Device& device = membership_.device(exit.device);
  const bool can_do_without = !device.is_local() && (device.optional || has_begun);
  if (exit.cause != AgentExit::Cause::signal && !can_do_without)
    throw error(Code::lost, "the agent of device '{}' {}", exit.device, exit.how);
  outbox_.note({.kind = EventKind::lost,
                .device = exit.device,
                .step = run_ ? run_->progress.step() : 0,
                .detail = "its agent " + exit.how});
}

void Coordinator::take(work::Answer& answer) {
  if (!outbox_.accept_answer(answer.id) || membership_.take_binding(answer)) return;
  if (run_ && (run_->checkpoints.take(answer) || run_->budget.take(answer))) return;
  state().take_answer(answer);
}

void Coordinator::take(event::Tick& /*tick*/) {
  const bool has_sent_heartbeats = membership_.tick();
  if (has_sent_heartbeats) outbox_.report_crossings();
  outbox_.report_slow_work();
  if (run_) run_->sites.tick();
  // The state must hear of any loss before it looks at its clocks.
  settle();
  state().tick();
}

void Coordinator::take(event::Interrupted& /*interrupted*/) {
  outbox_.note({.kind = EventKind::interrupted});
  const bool is_first = !is_interrupted_;
  is_interrupted_ = true;
  const bool will_save = is_first && state().drain();
  if (!will_save) enter(next::Close{{.status = Outcome::Status::interrupted}});
}

std::string_view Coordinator::state_name() const {
  static constexpr auto kNames = std::to_array<std::string_view>(
      {"describing", "waiting", "measuring", "generation", "regrouping", "delivering", "closing"});
  return kNames.at(state_.index());
}

void Coordinator::check_invariants() const {
  BATON_CHECK(run_.has_value() != std::holds_alternative<Describing>(state_) ||
              std::holds_alternative<Closing>(state_));
  membership_.check_invariants();
  if (run_) run_->check_invariants();
  std::visit([](const StateBase& held) { held.check_invariants(); }, state_);
}

}  // namespace baton
