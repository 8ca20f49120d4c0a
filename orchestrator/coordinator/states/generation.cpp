#include "baton/orchestrator/coordinator/states/generation.h"

#include <algorithm>

#include "baton/engine/base/units.h"
#include "baton/orchestrator/coordinator/modes/cache_fill.h"
#include "baton/orchestrator/coordinator/modes/generating.h"
#include "baton/orchestrator/coordinator/modes/pipeline.h"
#include "baton/orchestrator/coordinator/modes/rounds.h"
#include "baton/protocol/messages/pieces.h"

namespace baton {
namespace {

Names present_clients(const RunState& run) {
  Names clients;
  for (const Offer& offer : present_offers(run.experiment(), run.membership)) {
    if (run.is_client(offer.device)) clients.push_back(offer.device);
  }
  return clients;
}

/// By the names of the browsers that have any.
std::map<std::string, std::string> layers_of_browsers(const Experiment& experiment,
                                                      const Placement& placement) {
  std::map<std::string, std::string> all;
  for (const Device& device : experiment.devices) {
    for (size_t stage = 0; device.is_browser() && stage < placement.size(); ++stage) {
      if (!(experiment.is_in_group(device.name) ? placement[stage].on_clients
                                                : placement[stage].runs_on(device.name)))
        continue;
      std::string& own = all[device.name];
      own += (own.empty() ? "" : ", ") + describe_stage(experiment.objective.model, placement, stage);
    }
  }
  return all;
}

}  // namespace

Generation::Generation(RunState& run, std::shared_ptr<const Deployment> deployment)
    : run_(run),
      deployment_(std::move(deployment)),
      devices_(deployment_->devices()),
      plans_(run, *deployment_),
      dispatcher_(run, *deployment_),
      planned_ms_(run.outbox.now_ms()),
      moved_ms_(run.outbox.awake_ms()),
      uploaded_ms_(moved_ms_),
      loading_since_ms_(moved_ms_) {
  run.outbox.begin_generation();
  const uint64_t link = run.outbox.new_link();
  const Names first_clients = present_clients(run);
  if (run.experiment().clients) clients_.emplace(run, plans_, devices_, first_clients, link);
  // The first round waits for all clients that are here, so that who takes part does not depend on their
  // speed.
  const Names working = deployment_->devices(first_clients);
  loading_ = {working.begin(), working.end()};

  run.membership.shown().layers = layers_of_browsers(run.experiment(), deployment_->placement);
  run.recoveries.note_plan(plans_.start_step());
  const Segment& segment = run.placing->segment();
  run.outbox.report(Planned{.placement = deployment_->placement,
                            .phase = segment.phase->name,
                            .fills_cache = segment.fills_cache,
                            .clients = first_clients,
                            .forecast = deployment_->forecast});
  for (auto& [device, plan] : plans_.first_plans(working, link)) run.membership.send(device, std::move(plan));
}

Generation::~Generation() {
  run_.state.abandon();
  run_.checkpoints.pacer().interrupt();
}

bool Generation::has_stages(const std::string& device) const {
  return std::ranges::count(devices_, device) > 0;
}

void Generation::end_in_setback(next::Wait wait) {
  run_.recoveries.note_loss();
  leave_for(std::move(wait));
}

bool Generation::drain() {
  // While the devices load, there is nothing to save.
  is_draining_ = true;
  return is_running();
}

void Generation::take_loss(const Change& change) {
  const std::string& device = change.device;
  if (has_stages(device)) {
    end_in_setback();
    return;
  }
  if (!has_seat(device)) return;
  clients_->remove(device);
  loading_.erase(device);
  if (is_running() && !mode_->go_on_without(device, change.why)) end_in_setback();
}

void Generation::take_change(const Change& change) {
  const std::string& device = change.device;
  if (change.kind == Change::Kind::gone) take_loss(change);
  if (run_.is_client(device)) {
    if (change.kind == Change::Kind::joined && is_running() && run_.membership.has(device)) admit(device);
    return;
  }
  has_news_ = true;
  if (change.kind == Change::Kind::leaving && has_stages(device)) is_draining_ = true;
}

void Generation::admit(const std::string& client) {
  if (run_.placing->is_fitted_for(client)) {
    clients_->invite(client);
  } else {
    refit_ = run_.placing->ask(false);
  }
}

void Generation::take_refit(const work::Placed& placed) {
  refit_.reset();
  // Even with the same cuts, the stages may have to recompute more.
  if (placed.deployment) {
    is_draining_ = true;
    return;
  }
  // Nothing fits the smallest newcomer. It finds that out and says so by itself, and the others may stay.
  for (const std::string& client : present_clients(run_)) {
    if (!clients_->has(client)) clients_->invite(client);
  }
}

void Generation::take_answer(work::Answer& answer) {
  if (!is_running()) return;
  if (refit_ == answer.id) take_refit(answer.get<work::Placed>());
  if (run_.placing->calls_for_move(answer, run_.progress.step())) is_draining_ = true;
  mode_->take(answer);
}

void Generation::note_work(const Member& member) {
  const std::string& device = member.name();
  if (has_seat(device)) clients_->note_movement(device);
  // A client that is only getting ready must not hide that the round has stalled.
  const bool counts =
      has_stages(device) || loading_.contains(device) || (clients_ && clients_->is_enlisted(device));
  if (counts) moved_ms_ = run_.outbox.awake_ms();
}

void Generation::note_upload(const Member& member) {
  note_work(member);
  // What else a device sends must not hide that another's share is stuck.
  if (has_stages(member.name()) && !run_.state.has_share(member.name()))
    uploaded_ms_ = run_.outbox.awake_ms();
}

void Generation::hear(Member& member, Message& message) {
  // A copy, since losing the device frees the member.
  const auto device = std::string(member.name());
  if (!needs(device)) {
    hear_spare(device, message);
    return;
  }
  // Pings follow the round trip, and go on whether or not there is progress.
  if (std::holds_alternative<Ping>(message)) return;
  note_work(member);
  if (const auto* need = std::get_if<Need>(&message)) {
    send_state(device, *need);
  } else if (const auto* ready = std::get_if<Ready>(&message)) {
    take_ready(member, *ready);
  } else if (const auto* lost = std::get_if<LinkLost>(&message)) {
    take_broken_link(device, *lost);
  } else if (const auto* failure = std::get_if<Failure>(&message)) {
    take_failure(device, *failure);
  } else if (const auto* pong = std::get_if<Pong>(&message); pong != nullptr && clients_) {
    clients_->take(device, *pong);
  } else if (is_running()) {
    hear_while_running(member, message);
  }
}

void Generation::hear_spare(const std::string& device, Message& message) {
  if (auto* profile = std::get_if<Profile>(&message)) {
    const bool has_kernels = run_.profiler.take(device, std::move(*profile));
    if (has_kernels) run_.membership.send(device, MeasureLinks{{Party::orchestrator()}});
  } else if (const auto* links = std::get_if<LinkReport>(&message)) {
    run_.profiler.take(device, *links);
  } else if (const auto* failure = std::get_if<Failure>(&message)) {
    run_.take_failure_of_idle(device, *failure);
  }
}

void Generation::hear_while_running(Member& member, Message& message) {
  const auto device = std::string(member.name());
  if (const auto* done = std::get_if<OrderDone>(&message)) {
    if (std::optional<Ticket> ticket = dispatcher_.take(device, *done)) mode_->complete(*std::move(ticket));
  } else if (auto* result = std::get_if<TensorValue>(&message)) {
    take_result(device, std::move(*result));
  } else if (const auto* weight = std::get_if<Weight>(&message)) {
    note_upload(member);
    run_.state.add(device, *weight);
  } else if (const auto* snapshot = std::get_if<Snapshot>(&message)) {
    run_.state.add(device, *snapshot);
    member.report.usage = snapshot->usage;
    run_.outbox.report(member.report);
  } else if (const auto* added = std::get_if<PeerAdded>(&message); added != nullptr && clients_) {
    clients_->take(device, *added);
  }
}

void Generation::send_state(const std::string& device, const Need& need) {
  const bool is_loading = loading_.contains(device) || (has_seat(device) && !clients_->is_enlisted(device));
  if (!is_loading) return;
  for (const std::string& name : need.names) {
    const Tensor* value = plans_.find(name);
    if (value == nullptr) continue;
    const int64_t held_bytes = need.held_bytes.contains(name) ? need.held_bytes.at(name) : 0;
    const Weight whole{.name = name, .value = *value, .step = plans_.start_step()};
    for (Weight& piece : cut_into_pieces(whole, run_.options.piece_bytes, held_bytes))
      run_.membership.send(device, std::move(piece));
  }
}

void Generation::take_ready(Member& member, const Ready& ready) {
  member.report.ready = ready;
  DeviceReport report = member.report;
  report.is_ready = true;
  run_.outbox.report(std::move(report));
  if (has_seat(member.name())) clients_->note_loaded(member.name());
  loading_.erase(member.name());
}

void Generation::take_result(const std::string& device, TensorValue result) {
  if (const std::optional<std::string> objection = mode_->objection(result)) {
    take_failure(device, {Code::protocol, *objection});
  } else if (std::optional<Ticket> ticket = dispatcher_.take(device, std::move(result))) {
    mode_->complete(*std::move(ticket));
  }
}

void Generation::take_failure(const std::string& device, const Failure& failure) {
  // No other placement can spare a client its stage.
  if (has_seat(device)) {
    run_.take_failure_of_idle(device, failure);
    return;
  }
  Error reason = run_.failure_of(device, failure);
  // Another placement can help only a device that could not load its plan, and not if that was the user's
  // own.
  const Placement& written = run_.experiment().placement;
  const bool is_first_plan = !run_.has_run && (written.empty() || deployment_->placement == written);
  if (is_running() || is_first_plan) throw Error(reason);
  run_.placing->exclude(device, std::move(reason));
  leave_for(next::Wait{});
}

void Generation::take_broken_link(const std::string& device, const LinkLost& lost) {
  if (has_stages(device) && has_stages(lost.peer)) {
    // If the peer is dead, sending it the next plan shows that at once.
    run_.membership.note_broken_link(device, lost.peer);
    end_in_setback();
  } else if (clients_) {
    clients_->take(device, lost);
  }
}

void Generation::begin_running() {
  run_.has_run = true;
  run_.recoveries.note_loaded();
  run_.placing->begin_running(*deployment_, run_.outbox.now_ms() - planned_ms_);
  const ModeContext context{.run = run_, .deployment = deployment_, .dispatcher = dispatcher_};
  if (run_.placing->segment().fills_cache) {
    mode_ = std::make_unique<CacheFill>(context);
  } else if (run_.completion) {
    mode_ = std::make_unique<Generating>(context, *run_.completion);
  } else if (clients_) {
    mode_ = std::make_unique<Rounds>(context, *clients_);
    // A server takes a new peer only once it has its plan, so the clients that came meanwhile had to wait.
    for (const std::string& client : present_clients(run_)) {
      if (!clients_->has(client)) admit(client);
    }
  } else {
    mode_ = std::make_unique<Pipeline>(context);
  }
}

// An owner may take days to approve, and a quorum of the others need not wait for that.
void Generation::pass_over_unapproved() {
  const Clients& clients = *run_.experiment().clients;
  const Names ready = clients_->enlisted();
  if (!clients.quorum || std::ssize(ready) < *clients.quorum || clients.count_able(ready) < clients.needed())
    return;
  for (const std::string& device : Names(loading_.begin(), loading_.end())) {
    if (!has_seat(device) || !run_.membership.members().at(device).heartbeat.awaits_owner) continue;
    loading_.erase(device);
    clients_->take_as_late(device);
  }
}

void Generation::advance() {
  if (clients_ && !loading_.empty()) pass_over_unapproved();
  if (run_.must_regroup() || run_.placing->doubts_links()) is_draining_ = true;
  if (!loading_.empty()) return;
  if (!is_running()) begin_running();
  if (has_news_ && !is_draining_) run_.placing->review_members();
  has_news_ = false;
  const WorkMode::Status status = mode_->advance(is_draining_);
  if (status == WorkMode::Status::held_up) moved_ms_ = run_.outbox.awake_ms();
  if (status == WorkMode::Status::over) leave_for(next::Wait{});
}

// All agents answer, yet none computes or receives: a connection has dropped without a word.
void Generation::watch_for_stall() {
  const double now_ms = run_.outbox.awake_ms();
  if (!run_.state.is_late(run_.progress.done())) uploaded_ms_ = now_ms;
  if (now_ms - std::min(moved_ms_, uploaded_ms_) <= run_.recoveries.stall_ms()) return;
  Names devices = keys_of(run_.membership.members());
  std::erase_if(devices, [&](const std::string& device) { return !needs(device); });
  run_.recoveries.reconnect(devices, run_.membership);
  const auto grace_ms = static_cast<double>(run_.experiment().recovery.heartbeat_timeout_ms);
  end_in_setback({.expected = devices, .grace_ms = grace_ms});
}

// A large model may take hours over a slow link, which must not look like a run that hangs.
void Generation::report_slow_loading() {
  if (loading_.empty() || !loading_since_ms_) return;
  const double taken_ms = run_.outbox.awake_ms() - *loading_since_ms_;
  if (taken_ms <= static_cast<double>(run_.experiment().recovery.progress_timeout_ms)) return;
  loading_since_ms_.reset();
  run_.outbox.note({.kind = EventKind::slow,
                    .detail = fmt::format("loading the stages and weights of {} has taken {} so far",
                                          quoted_list(Names(loading_.begin(), loading_.end())),
                                          format_seconds(taken_ms / 1000))});
}

void Generation::tick() {
  report_slow_loading();
  watch_for_stall();
  if (!is_running() || transition()) return;
  if (clients_) clients_->tick();
  if (!run_.trains()) return;
  // A spare's pace matters only where the planner is free to give it stages for speed.
  const bool follows_pace = run_.experiment().placement.empty() && !clients_;
  for (const auto& [device, member] : run_.membership.members()) {
    if (!needs(device) && !run_.is_client(device))
      run_.profiler.watch_spare(run_.outbox.now_ms(), member, follows_pace);
  }
}

void Generation::check_invariants() const {
  BATON_CHECK(loading_.empty() == is_running());
  for (const std::string& device : devices_) BATON_CHECK(run_.membership.has(device));
  for (const std::string& device : loading_) BATON_CHECK(needs(device));
  dispatcher_.check_invariants();
  if (clients_) clients_->check_invariants();
  if (mode_) mode_->check_invariants();
}

}  // namespace baton
