#include "baton/orchestrator/coordinator/coordinator.h"

#include <algorithm>
#include <cmath>
#include "baton/engine/base/overloaded.h"

namespace baton {

namespace {

/// The devices that a new run waits for.
Names first_devices(const Program& program) {
  const Experiment& experiment = program.experiment();
  Names devices;
  for (const Offer& offer : listed_offers(experiment)) {
    const Device& device = experiment.device(offer.device);
    const bool is_placed = experiment.placement.empty() ||
                           std::ranges::count(experiment.placement, device.name, &PlacedStage::device) > 0;
    if (experiment.client(device.name) != nullptr ? !device.optional : is_placed)
      devices.push_back(device.name);
  }
  return devices;
}

Error reason_for(const Experiment& experiment, const std::string& device, const Failure& failure) {
  return error(failure.code, "device '{}': {}", device, failure.message).at(experiment.device(device).where);
}

}  // namespace

Coordinator::Coordinator(const Program& program, const Options& options)
    : program_(program),
      experiment_(program.experiment()),
      run_(options.run),
      roster_(experiment_, options.secret, options.bindings),
      folder_(options.folder),
      only_measures_(options.only_measures),
      profiles_(options.profiles),
      traces_(options.traces),
      lineage_(options.lineage),
      catalog_(program),
      ledger_(program, options.start.step),
      vault_(experiment_, options.start),
      expected_(first_devices(program)),
      stall_ms_(2 * static_cast<double>(experiment_.recovery.heartbeat_timeout_ms)),
      offered_step_(options.start.step),
      saved_step_(options.start.step) {
  // A new run waits for all its devices. One that goes on may have lost some for good.
  const auto has_joined = [&](const std::string& device) {
    return !experiment_.device(device).joins() || options.bindings.contains(device);
  };
  const bool goes_on =
      options.start.step > 0 || (!options.bindings.empty() && std::ranges::all_of(expected_, has_joined));
  grace_ms_ = goes_on ? stall_ms_ : INFINITY;
  if (const Recovery& recovery = experiment_.recovery; program.purpose() != Program::Purpose::training)
    grace_ms_ = recovery.wait_is_stated ? static_cast<double>(recovery.wait_ms) : INFINITY;
  next_fault_ = std::ranges::upper_bound(experiment_.faults, options.start.step, {}, &Fault::step) -
                experiment_.faults.begin();
}

Coordinator::Effects Coordinator::handle(double now_ms, Event event) {
  if (state_ == State::ended) return {};
  if (const double pause_ms = now_ms - now_ms_;
      pause_ms > static_cast<double>(experiment_.recovery.heartbeat_timeout_ms) / 2) {
    roster_.forgive(pause_ms);
    for (double* time_ms : {&moved_ms_, &uploaded_ms_, &grace_ms_, &waiting_since_ms_}) *time_ms += pause_ms;
  }
  now_ms_ = now_ms;
  std::visit(Overloaded{
                 [&](AgentMessage& delivery) { receive(delivery); },
                 [&](AgentClosed& closed) {
                   if (const Member* member = roster_.find_by_key(closed.key))
                     lose(std::string(member->name()), "its connection closed");
                 },
                 [&](AgentActive& activity) {
                   Member* member = roster_.find_by_key(activity.key);
                   if (member == nullptr) return;
                   member->heard_ms = moved_ms_ = now_ms_;
                   // What else a device sends must not hide that another's share is stuck.
                   if (!vault_.has_share(member->name())) uploaded_ms_ = now_ms_;
                 },
                 [&](Exited& exit) { exited(exit); },
                 [&](Stored& result) { stored(result); },
                 [&](Released& released) { roster_.release(released.device); },
                 [&](Tick&) { tick(); },
                 [&](Interrupted&) {
                   if (std::exchange(interrupted_, true) || state_ != State::running)
                     close({Outcome::Status::interrupted});
                 },
             },
             event);
  go_on();
  flush_orders();
  if (state_ == State::surveying && !surveyor_.is_surveying()) end_generation(false);
  if (state_ == State::waiting) try_to_start();
  store_newest();
  if (state_ == State::closing && !storing_) end();
  return std::exchange(effects_, {});
}

bool Coordinator::is_working(const std::string& device) const {
  return std::ranges::count(working_, device) > 0;
}

void Coordinator::send(const std::string& device, Message message) {
  count_crossing(crossed_.senders[Party::orchestrator()], Party::device(device), message);
  // All links are made anew for each generation.
  const auto number_links = [&](std::vector<Peer>& peers) {
    for (Peer& peer : peers) peer.link = generation_;
  };
  if (auto* plan = std::get_if<Plan>(&message)) number_links(plan->peers);
  if (auto* probe = std::get_if<Probe>(&message)) number_links(probe->peers);
  const Member& member = roster_.members().at(device);
  effects_.emplace_back(Send{member.key, {run_, generation_, std::move(message), member.session}});
}

void Coordinator::send(Surveyor::Messages messages) {
  for (auto& [device, message] : messages) send(device, std::move(message));
}

void Coordinator::emulate(const std::string& device) {
  if (roster_.find(device) == nullptr || !experiment_.is_emulated(device)) return;
  Emulation emulation = experiment_.device(device).emulation;
  double factor = 1;
  for (const Fault& fault : std::span(experiment_.faults).first(next_fault_))
    factor = fault.action == Fault::Action::slow && fault.device == device ? fault.by : factor;
  emulation.slowdown *= factor;
  send(device, emulation);
}

bool Coordinator::take_measurement(const Member& member, Message& message) {
  // A copy, since losing the device frees the member.
  const auto device = std::string(member.name());
  const auto* failure = std::get_if<Failure>(&message);
  if (const auto* ping = std::get_if<Ping>(&message)) {
    send(device, Pong{ping->number, now_ms_});
    if (ping->number < 0) return true;
  } else if (auto* profile = std::get_if<Profile>(&message)) {
    send(surveyor_.take(device, std::move(*profile)));
  } else if (const auto* links = std::get_if<LinkReport>(&message)) {
    surveyor_.take(device, *links);
    members_changed_ = true;
  } else if (failure != nullptr && failure->code == Code::lost) {
    // Its GPU has failed. It may come back with its CPU.
    lose(device, failure->message, failure->is_final ? Message(*failure) : Reconnect{});
  } else if (failure != nullptr && (state_ == State::surveying || !is_working(device))) {
    const bool is_needed = !has_run_ && std::ranges::count(first_devices(program_), device) > 0;
    is_needed ? close({Outcome::Status::failed, reason_for(experiment_, device, *failure)})
              : lose(device, failure->message, *failure);
  } else {
    return false;
  }
  if (state_ == State::surveying) moved_ms_ = now_ms_;
  return true;
}

void Coordinator::receive(AgentMessage& delivery) {
  Message& message = delivery.envelope.message;
  if (const auto* hello = std::get_if<Hello>(&message)) return greet(delivery, *hello);
  Member* member = roster_.find_by_key(delivery.key);
  if (member == nullptr || delivery.envelope.run != run_) return;
  member->heard_ms = now_ms_;
  if (const auto* done = std::get_if<OrderDone>(&message))
    crossed_.add(Party::device(member->name()), done->crossings);
  if (const auto* snapshot = std::get_if<Snapshot>(&message))
    crossed_.add(Party::device(member->name()), snapshot->crossings);
  if (const auto* heartbeat = std::get_if<Heartbeat>(&message)) {
    members_changed_ |= heartbeat->leaving && !member->heartbeat.leaving;
    if (Roster::take(now_ms_, *member, *heartbeat) && is_working(member->name())) moved_ms_ = now_ms_;
    effects_.emplace_back(member->report);
    if (!member->heartbeat.leaving || is_working(member->name())) return;
    report({.event = "left", .device = member->name(), .step = ledger_.step()});
    dismiss(std::string(member->name()), Stop{"it has no stages to hand over"});
  } else if (delivery.envelope.generation == generation_ && !take_measurement(*member, message) &&
             is_working(member->name()) && state_ != State::surveying) {
    moved_ms_ = now_ms_;
    hear(*member, message);
  }
}

void Coordinator::greet(const AgentMessage& delivery, const Hello& hello) {
  if (auto failure = roster_.objection(delivery.key, hello)) {
    report(
        {.event = "refused", .detail = fmt::format("an agent at {}: {}", delivery.host, failure->message)});
    effects_.emplace_back(Refuse{delivery.key, {.message = *std::move(failure)}});
    return;
  }
  if (const Member* known = roster_.find(hello.name)) {
    if (known->key == delivery.key && known->session == hello.session) return;
    lose(hello.name, "it dialled again, so its connection had failed");
  }
  if (!roster_.is_bound(hello.name)) effects_.emplace_back(Bind{hello.name, delivery.key});
  const Member& member = roster_.add(now_ms_, delivery.key, delivery.host, hello);
  effects_.emplace_back(Admit{delivery.key});
  report({"joined", hello.name, hello.pid});
  effects_.emplace_back(member.report);
  send(hello.name,
       Welcome{experiment_.recovery.heartbeat_timeout_ms, hello.session, experiment_.recovery.wait_ms});
  members_changed_ = true;
  emulate(hello.name);
  // It may have come back with other limits.
  unfit_.erase(hello.name);
  surveyor_.rejoined(hello.name);
}

void Coordinator::hear(Member& member, Message& message) {
  const std::string& device = member.name();
  if (const auto* done = std::get_if<OrderDone>(&message)) {
    take(dispatcher_->take(device, *done));
  } else if (auto* result = std::get_if<TensorValue>(&message)) {
    take(dispatcher_->take(device, std::move(*result)));
  } else if (const auto* weight = std::get_if<Weight>(&message)) {
    uploaded_ms_ = now_ms_;
    vault_.add(device, *weight);
  } else if (const auto* snapshot = std::get_if<Snapshot>(&message)) {
    vault_.add(device, *snapshot);
    member.report.usage = snapshot->usage;
    effects_.emplace_back(member.report);
  } else if (const auto* need = std::get_if<Need>(&message); need != nullptr && loading_.contains(device)) {
    for (const std::string& name : need->names) {
      if (const Tensor* value = vault_.find(name)) send(device, Weight{name, *value, vault_.newest().step});
    }
  } else if (const auto* ready = std::get_if<Ready>(&message);
             ready != nullptr && loading_.erase(device) > 0) {
    member.report.ready = *ready;
    effects_.emplace_back(DeviceReport{device, *ready, member.report.usage, member.memory_bytes, true});
    if (!loading_.empty()) return;
    state_ = State::running;
    has_run_ = true;
    balancer_.begin(now_ms_, now_ms_ - planned_ms_, deployment_.forecast, surveyor_.fleet());
    last_done_ms_ = now_ms_;
    if (setback_) setback_->loaded_ms = now_ms_;
  } else if (const auto* lost = std::get_if<LinkLost>(&message); lost != nullptr && is_working(lost->peer)) {
    // If the peer is dead, sending it the next plan shows that at once.
    ++link_losses_[std::minmax(device, lost->peer)];
    if (experiment_.client(lost->peer) == nullptr) return end_generation(true);
    lose(std::string(lost->peer), fmt::format("its link to '{}' broke", device));
  } else if (const auto* failure = std::get_if<Failure>(&message)) {
    device_failed(member, *failure);
  }
}

void Coordinator::device_failed(const Member& member, const Failure& failure) {
  const Error reason = reason_for(experiment_, member.name(), failure);
  if (experiment_.client(member.name()) != nullptr && has_run_)
    return lose(std::string(member.name()), failure.message, failure);
  const bool is_first_plan =
      !has_run_ && (experiment_.placement.empty() || deployment_.placement == experiment_.placement);
  if (state_ != State::loading || is_first_plan) return close({Outcome::Status::failed, reason});
  unfit_.insert(member.name());
  misfit_ = reason;
  end_generation(false);
}

void Coordinator::exited(const Exited& exit) {
  if (exit.failure) return close({Outcome::Status::failed, exit.failure});
  std::erase(expected_, exit.device);
  if (roster_.find(exit.device) != nullptr) return lose(exit.device, "its agent " + exit.how);
  if (exit.cause <= AgentExit::Cause::signal || roster_.is_bound(exit.device)) return;
  // A run that has begun goes on without a machine that is down.
  const Device& device = experiment_.device(exit.device);
  if (!device.is_local() && (device.optional || has_run_ || ledger_.step() > 0))
    return report(
        {.event = "lost", .device = exit.device, .step = ledger_.step(), .detail = "its agent " + exit.how});
  close({Outcome::Status::failed, error(Code::lost, "the agent of device '{}' {}", exit.device, exit.how)});
}

void Coordinator::tick() {
  while (const auto verdict = roster_.find_dead(now_ms_)) {
    lose(verdict->device, verdict->why,
         verdict->stuck ? Message(Failure{Code::lost, verdict->why}) : Reconnect{});
  }
  if (state_ != State::waiting && state_ != State::closing) watch_for_stall();
  if (state_ == State::running && program_.purpose() == Program::Purpose::training)
    send(surveyor_.watch_spares(now_ms_, working_, experiment_.placement.empty() && !experiment_.clients));
  if (now_ms_ < next_heartbeat_ms_) return;
  next_heartbeat_ms_ = now_ms_ + heartbeat_interval_ms(experiment_.recovery.heartbeat_timeout_ms);
  for (const auto& entry : roster_.members()) send(entry.first, Heartbeat{});
  report_crossings();
}

// All agents answer, yet none computes or receives: a connection has dropped without a word. Which one is
// unknown.
void Coordinator::watch_for_stall() {
  if (!vault_.is_late(ledger_.done())) uploaded_ms_ = now_ms_;
  if (now_ms_ - std::min(moved_ms_, uploaded_ms_) <= stall_ms_) return;
  report({.event = "stalled",
          .step = ledger_.step(),
          .detail = fmt::format(
              "nothing was computed or delivered for {:.0f} ms, so all agents connect again", stall_ms_)});
  const Names devices = working_;
  end_generation(true);
  for (const std::string& device : devices) {
    dismiss(device, Reconnect{});
    for (const std::string& peer : devices) link_losses_[{device, peer}] += device < peer ? 1 : 0;
  }
  expected_ = devices;
  grace_ms_ = now_ms_ + static_cast<double>(experiment_.recovery.heartbeat_timeout_ms);
  // A link that is only very slow must get through in the end.
  stall_ms_ = std::min(2 * stall_ms_,
                       std::max(stall_ms_, static_cast<double>(experiment_.recovery.progress_timeout_ms)));
}

void Coordinator::dismiss(const std::string& device, Message last_words) {
  if (roster_.find(device) == nullptr) return;
  send(device, std::move(last_words));
  effects_.emplace_back(Dismiss{roster_.members().at(device).key});
  roster_.remove(device);
  members_changed_ = true;
}

void Coordinator::lose(const std::string& device, const std::string& why, Message last_words) {
  dismiss(device, std::move(last_words));
  if (state_ == State::closing) return;
  report({.event = "lost", .device = device, .step = ledger_.step(), .detail = why});
  // Its links did not break by themselves.
  std::erase_if(link_losses_, [&](const auto& entry) {
    return entry.first.first == device || entry.first.second == device;
  });
  if (!is_working(device)) return;
  if (state_ != State::running || experiment_.client(device) == nullptr || !rounds_->can_spare(device))
    return end_generation(true);
  std::erase(working_, device);
  drop_client(*rounds_, device, why);
}

void Coordinator::end_generation(bool is_setback) {
  if (is_setback && !setback_ && state_ != State::surveying)
    setback_ = Setback{.lost_ms = now_ms_, .reported = ledger_.reported()};
  state_ = State::waiting;
  waiting_since_ms_ = now_ms_;
  members_changed_ = true;
  draining_ = false;
  loading_.clear();
  surveyor_.abandon();
  rounds_.reset();
  dispatcher_.reset();
  vault_.abandon();
  pacer_.interrupt();
  for (const std::string& device : std::exchange(working_, {})) {
    const Member* member = roster_.find(device);
    if (member == nullptr || !member->heartbeat.leaving) continue;
    report({.event = "left", .device = device, .step = ledger_.step()});
    dismiss(device, Stop{"its stages are handed over"});
  }
}

void Coordinator::close(Outcome outcome) {
  if (state_ == State::closing) return;
  if (setback_ && outcome.status == Outcome::Status::finished)
    report({.event = "recovered", .step = ledger_.step()});
  state_ = State::closing;
  working_.clear();
  outcome_ = std::move(outcome);
}

void Coordinator::end() {
  state_ = State::ended;
  for (const auto& entry : roster_.members()) {
    Message last = Stop{only_measures_ ? "it has been measured" : "the run has finished"};
    // An agent that was started by hand waits for --resume.
    if (outcome_->status == Outcome::Status::interrupted)
      last =
          !experiment_.device(entry.first).joins() ? Message(Stop{"the run was interrupted"}) : Reconnect{};
    if (outcome_->failure) last = Failure{outcome_->failure->code(), outcome_->failure->what()};
    send(entry.first, std::move(last));
  }
  report_crossings();
  outcome_->offers = roster_.offers();
  outcome_->fleet = surveyor_.fleet();
  outcome_->saved_step = saved_step_;
  effects_.emplace_back(*std::move(outcome_));
}

}  // namespace baton
