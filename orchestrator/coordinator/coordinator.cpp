#include "baton/orchestrator/coordinator/coordinator.h"

#include <algorithm>
#include <cmath>
#include "baton/engine/base/overloaded.h"

namespace baton {

namespace {

/// The devices that a new run waits for.
Names first_devices(const Program& program) {
  const Experiment& experiment = program.experiment();
  Names clients;
  for (const Device& device : experiment.devices) {
    if (!device.optional && experiment.client(device.name) != nullptr) clients.push_back(device.name);
  }
  return Deployment{Placer(program).initial()}.devices(clients);
}

}  // namespace

Coordinator::Coordinator(const Program& program, const Options& options)
    : program_(program),
      experiment_(program.experiment()),
      run_(options.run),
      roster_(experiment_, options.secret, options.bindings),
      folder_(options.folder),
      ledger_(program, options.start.step),
      vault_(experiment_, options.start),
      expected_(first_devices(program)),
      stall_ms_(2 * static_cast<double>(experiment_.recovery.heartbeat_timeout_ms)),
      offered_step_(options.start.step),
      saved_step_(options.start.step) {
  // A new run waits for all its devices. One that goes on may have lost some for good.
  const auto has_joined = [&](const std::string& device) {
    return experiment_.device(device).local || options.bindings.contains(device);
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
                 [&](Hub::Delivery& delivery) { receive(delivery); },
                 [&](Hub::Closed& closed) {
                   if (const Member* member = roster_.find_by_key(closed.key))
                     lose(std::string(member->name()), "its connection closed");
                 },
                 [&](Hub::Activity& activity) {
                   if (Member* member = roster_.find_by_key(activity.key))
                     member->heard_ms = moved_ms_ = uploaded_ms_ = now_ms_;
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
  if (state_ == State::running) segment_->fills_cache ? fill_cache() : advance();
  // A round that needs nothing more from any device would otherwise wait for the next event.
  if (state_ == State::running && rounds_ && dispatcher_->is_idle()) advance();
  flush_orders();
  if (state_ == State::waiting) try_to_start();
  store_newest();
  if (state_ == State::closing && !storing_) end();
  return std::exchange(effects_, {});
}

bool Coordinator::is_working(const std::string& device) const {
  return std::ranges::count(working_, device) > 0;
}

void Coordinator::send(const std::string& device, Message message) {
  count_crossing(crossed_.senders[""], device, message);
  effects_.emplace_back(Send{roster_.members().at(device).key, {run_, generation_, std::move(message)}});
}

void Coordinator::receive(Hub::Delivery& delivery) {
  Message& message = delivery.envelope.message;
  if (const auto* hello = std::get_if<Hello>(&message)) return greet(delivery, *hello);
  Member* member = roster_.find_by_key(delivery.key);
  if (member == nullptr || delivery.envelope.run != run_) return;
  member->heard_ms = now_ms_;
  if (const auto* done = std::get_if<OrderDone>(&message)) crossed_.add(member->name(), done->crossings);
  if (const auto* snapshot = std::get_if<Snapshot>(&message))
    crossed_.add(member->name(), snapshot->crossings);
  if (const auto* heartbeat = std::get_if<Heartbeat>(&message)) {
    members_changed_ |= heartbeat->leaving && !member->heartbeat.leaving;
    if (Roster::take(now_ms_, *member, *heartbeat) && is_working(member->name())) moved_ms_ = now_ms_;
    effects_.emplace_back(member->report);
    if (!member->heartbeat.leaving || is_working(member->name())) return;
    report({.event = "left", .device = member->name(), .step = ledger_.step()});
    dismiss(std::string(member->name()), Stop{"it has no stages to hand over"});
  } else if (delivery.envelope.generation == generation_ && is_working(member->name())) {
    moved_ms_ = now_ms_;
    hear(*member, message);
  }
}

void Coordinator::greet(const Hub::Delivery& delivery, const Hello& hello) {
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
  // It may have come back with other limits.
  std::erase_if(unfit_, [&](const auto& entry) { return entry.device == hello.name; });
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
    effects_.emplace_back(member.report);
    if (!loading_.empty()) return;
    state_ = State::running;
    proven_ = deployment_.placement;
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
  const Error reason = error(failure.code, "device '{}': {}", member.name(), failure.message)
                           .at(experiment_.device(member.name()).where);
  const bool is_first_plan =
      proven_.empty() && generation_ == 1 && deployment_.placement == placer_->initial();
  if (experiment_.client(member.name()) != nullptr && !proven_.empty())
    return lose(std::string(member.name()), failure.message, failure);
  if (state_ != State::loading || is_first_plan) return close({Outcome::Status::failed, reason});
  unfit_.push_back({deployment_.placement, member.name(), reason.what()});
  end_generation(false);
}

void Coordinator::exited(const Exited& exit) {
  std::erase(expected_, exit.device);
  if (roster_.find(exit.device) != nullptr) return lose(exit.device, "its agent " + exit.how);
  if (!exit.killed && !roster_.is_bound(exit.device)) {
    return close(
        {Outcome::Status::failed, error(Code::lost, "the agent of device '{}' {}", exit.device, exit.how)});
  }
}

void Coordinator::tick() {
  while (const auto verdict = roster_.find_dead(now_ms_)) {
    lose(verdict->device, verdict->why,
         verdict->stuck ? Message(Failure{Code::lost, verdict->why}) : Reconnect{});
  }
  if (state_ == State::loading || state_ == State::running) watch_for_stall();
  if (now_ms_ < next_heartbeat_ms_) return;
  next_heartbeat_ms_ = now_ms_ + heartbeat_interval_ms(experiment_.recovery.heartbeat_timeout_ms);
  for (const auto& entry : roster_.members()) send(entry.first, Heartbeat{});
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
  if (is_setback && !setback_) setback_ = Setback{.lost_ms = now_ms_, .reported = ledger_.reported()};
  state_ = State::waiting;
  waiting_since_ms_ = now_ms_;
  members_changed_ = true;
  draining_ = false;
  loading_.clear();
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

std::optional<Placement> Coordinator::choose_placement() const {
  std::vector<Offer> offers = roster_.offers();
  const bool can_stay = !proven_.empty() && std::ranges::all_of(proven_, [&](const PlacedStage& stage) {
    return std::ranges::count(offers, stage.device, &Offer::device) > 0;
  });
  // Each placement that has failed takes the device that refused it out of the next try.
  while (auto placement = placer_->place(offers)) {
    const auto failed = std::ranges::find(unfit_, *placement, &Unfit::placement);
    if (failed == unfit_.end()) return placement;
    std::erase_if(offers, [&](const Offer& offer) { return offer.device == failed->device; });
  }
  return can_stay && std::ranges::count(unfit_, proven_, &Unfit::placement) == 0 ? std::optional(proven_)
                                                                                 : std::nullopt;
}

Names Coordinator::present_clients() const {
  Names clients;
  for (const Offer& offer : roster_.offers()) {
    if (experiment_.client(offer.device) != nullptr) clients.push_back(offer.device);
  }
  return clients;
}

bool Coordinator::wants_to_move() const {
  return choose_placement() != deployment_.placement || deployment_.devices(present_clients()) != working_;
}

void Coordinator::choose_segment() {
  ledger_.rewind(vault_.newest().step);
  const Segment* next = &program_.segment_at(ledger_.done());
  const Phase& phase = *next->phase;
  if (ledger_.done() == next->first) vault_.forget_optimizer_state();
  const Segment* filling = vault_.newest().step < phase.last_step() ? program_.filling(phase) : nullptr;
  if (cache_ && &cache_->filling() != filling) cache_.reset();
  if (!cache_ && filling != nullptr) cache_.emplace(*filling, folder_);
  if (cache_ && !cache_->is_full()) next = filling;
  if (std::exchange(segment_, next) == next) return;
  ledger_.pause();
  placer_.emplace(experiment_, *segment_);
  feeder_.emplace(program_, phase);
  deployment_ = {};
  unfit_.clear();
}

void Coordinator::try_to_start() {
  if (interrupted_) return close({Outcome::Status::interrupted});
  const int64_t step = vault_.newest().step;
  if (program_.is_trained(program_.segments().back(), step) && ledger_.reported() == program_.size())
    return close({.weights = vault_.newest().state});
  if (const Names absent = roster_.missing(expected_); !absent.empty() && now_ms_ < grace_ms_)
    return wait_for(absent, "");
  expected_.clear();
  if (std::exchange(members_changed_, false)) {
    choose_segment();
    if (const auto placement = choose_placement()) return start_generation(*placement);
  }
  wait_for_missing();
}

void Coordinator::wait_for_missing() {
  if (const std::optional<Clients>& clients = experiment_.clients) {
    const auto able = std::ranges::count_if(
        present_clients(), [&](const std::string& name) { return clients->find(name)->samples[0] > 0; });
    if (able < clients->needed())
      return wait_for(roster_.missing(names_of(clients->members)),
                      fmt::format("a round needs {} client(s) (min_clients)", clients->needed()));
  }
  Names pinned;
  for (const PlacedStage& stage : experiment_.placement) {
    if (stage.pinned && !stage.on_clients && std::ranges::count(pinned, stage.device) == 0)
      pinned.push_back(stage.device);
  }
  if (const Names absent = roster_.missing(pinned); !absent.empty())
    return wait_for(absent, "a stage is pinned to it");
  Names absent = roster_.missing(names_of(experiment_.devices));
  std::erase_if(absent, [&](const std::string& device) { return experiment_.client(device) != nullptr; });
  wait_for(absent, roster_.members().empty() || unfit_.empty()
                       ? fmt::format("no device is left{}", experiment_.clients ? " but clients" : "")
                       : "the model does not fit without it: " + unfit_.back().why);
}

void Coordinator::wait_for(const Names& devices, const std::string& why) {
  const Recovery& recovery = experiment_.recovery;
  // A local agent is named only once it is overdue.
  Names shown = devices;
  if (why.empty() && now_ms_ < static_cast<double>(recovery.heartbeat_timeout_ms))
    std::erase_if(shown, [&](const std::string& device) { return experiment_.device(device).local; });
  if (std::exchange(reported_missing_, shown) != shown) {
    for (const std::string& device : shown) report({.event = "waiting", .device = device, .detail = why});
    // No step can come that would bring these.
    for (const Fault& fault : std::span(experiment_.faults).subspan(next_fault_)) {
      const bool revives = fault.action == Fault::Action::start || fault.action == Fault::Action::thaw;
      if (revives && !why.empty() && std::ranges::count(devices, fault.device) > 0)
        effects_.emplace_back(fault);
    }
  }
  const bool has_deadline = std::isinf(grace_ms_) && why.empty() ? recovery.wait_is_stated : !why.empty();
  if (!devices.empty() &&
      (!has_deadline || now_ms_ - waiting_since_ms_ <= static_cast<double>(recovery.wait_ms)))
    return;
  if (devices.empty())
    return close({Outcome::Status::failed,
                  error(Code::limit, "no placement fits: {}", unfit_.empty() ? why : unfit_.back().why)});
  close({Outcome::Status::failed,
         error(Code::lost, "{} did not {} within {} ms{}", quoted_list(devices),
               why.empty() ? "join" : "return", recovery.wait_ms, why.empty() ? "" : ", and " + why)});
}

void Coordinator::start_generation(const Placement& placement) {
  constexpr int kLossesBeforeRelay = 2;
  if (deployment_.placement != placement) deployment_ = deploy(*segment_, placement);
  state_ = State::loading;
  ++generation_;
  working_ = deployment_.devices(present_clients());
  loading_ = {working_.begin(), working_.end()};
  reported_missing_.clear();
  grace_ms_ = 0;
  moved_ms_ = uploaded_ms_ = now_ms_;
  next_ = segment_->fills_cache && cache_ ? cache_->filled() : ledger_.done();
  dispatcher_ = std::make_unique<Dispatcher>(deployment_, copies_beside_clients(experiment_));
  if (experiment_.clients && feeder_)
    rounds_ = std::make_unique<Rounds>(program_, *experiment_.clients, *segment_->phase, deployment_,
                                       *dispatcher_, *feeder_, vault_);
  if (setback_) {
    setback_->planned_ms = now_ms_;
    setback_->replayed_steps = ledger_.step() - vault_.newest().step;
  }
  DevicePairs relayed;
  for (const auto& [pair, losses] : link_losses_) {
    if (losses >= kLossesBeforeRelay) relayed.insert(pair);
  }
  effects_.emplace_back(Planned{placement, segment_->phase->name, segment_->fills_cache, present_clients()});
  for (auto& [device, plan] :
       make_plans(experiment_, *segment_, deployment_, working_, roster_, vault_, relayed))
    send(device, std::move(plan));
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
    Message last = Stop{"the run has finished"};
    // An agent that was started by hand waits for --resume.
    if (outcome_->status == Outcome::Status::interrupted)
      last = experiment_.device(entry.first).local ? Message(Stop{"the run was interrupted"}) : Reconnect{};
    if (outcome_->failure) last = Failure{outcome_->failure->code(), outcome_->failure->what()};
    send(entry.first, std::move(last));
  }
  report_crossings();
  outcome_->saved_step = saved_step_;
  effects_.emplace_back(*std::move(outcome_));
}

}  // namespace baton
