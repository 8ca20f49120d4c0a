#include "baton/agent/core/logic.h"

#include "baton/engine/base/overloaded.h"
#include "baton/engine/base/units.h"
#include "baton/engine/platform/doorbell.h"

namespace baton {
namespace {

std::string describe(const Ready& ready) {
  if (ready.planned_bytes == 0) return "waiting as a spare";
  return fmt::format("training on {} with {} thread{}, in {}", ready.backend, ready.threads,
                     ready.threads == 1 ? "" : "s", format_bytes(static_cast<double>(ready.planned_bytes)));
}

}  // namespace

AgentLogic::AgentLogic(Hello hello, int64_t wait_ms) : connection_(std::move(hello), wait_ms) {}

AgentLogic::Effects AgentLogic::handle(double now_ms, Event event) {
  now_ms_ = now_ms;
  std::visit(Overloaded{
                 [&](MeshMessage& arrival) { receive(arrival); },
                 [&](MeshConnected&) {
                   if (connection_.is_admitted()) return;
                   connection_.note_hello(now_ms_);
                   send(Party::orchestrator(), connection_.hello());
                 },
                 [&](MeshRejected& rejected) {
                   if (!connection_.is_admitted()) fail(rejected.reason);
                 },
                 [&](MeshBroken& broken) { link_broke(broken); },
                 [&](MeshActive&) { connection_.note_sign_of_life(now_ms_); },
                 [&](JobResult& result) { finish(result); },
                 [&](Tick&) { tick(); },
                 [&](Interrupted&) { interrupt(); },
                 [&](StorageFailed& failed) { give_up_for(failed.reason); },
             },
             event);
  // The job comes first, so that the engine works while the shell encodes and sends.
  if (engine_ == Engine::idle) start_next_job();
  for (Outgoing& outgoing : generation_->take_outgoing()) send(outgoing.to, std::move(outgoing.message));
  return std::exchange(effects_, {});
}

void AgentLogic::check_invariants() const {
  connection_.check_invariants();
  generation_->check_invariants(engine_ == Engine::idle);
  BATON_CHECK(effects_.empty());
  BATON_CHECK((engine_ == Engine::describing) == descriptions_.is_reading());
  if (engine_ == Engine::idle) BATON_CHECK(!descriptions_.has_requests());
  if (connection_.is_admitted()) return;
  // Nothing that an earlier session asked for may be answered in the next.
  BATON_CHECK(engine_ != Engine::working && !generation_->has_work() && !descriptions_.has_requests());
}

// Messages.

void AgentLogic::receive_while_dialling(const MeshMessage& arrival) {
  if (!arrival.from.is_orchestrator()) return;
  const Envelope& envelope = arrival.envelope;
  if (const auto* failure = std::get_if<Failure>(&envelope.message))
    return fail(Error(failure->code, failure->message).within("refused"));
  const auto* welcome = std::get_if<Welcome>(&envelope.message);
  if (welcome == nullptr || welcome->session != connection_.hello().session) return;
  connection_.admit(now_ms_, envelope.run, *welcome);
  begin_generation(envelope.generation);
  effects_.emplace_back(Admitted{});
  say(fmt::format("joined as '{}'", connection_.hello().name));
}

void AgentLogic::receive(MeshMessage& arrival) {
  if (!connection_.is_admitted()) return receive_while_dialling(arrival);
  const Party& from = arrival.from;
  Envelope& envelope = arrival.envelope;
  if (!connection_.is_current(from, envelope)) return;
  if (from.is_orchestrator()) {
    connection_.note_sign_of_life(now_ms_);
    if (obey(envelope.generation, envelope.message)) return;
  }
  // A peer may ping before the message that begins its generation has come here.
  if (const auto* ping = std::get_if<Ping>(&envelope.message)) {
    send(from, Pong{ping->number});
  } else if (const auto* pong = std::get_if<Pong>(&envelope.message)) {
    generation_->take(now_ms_, from, *pong);
  } else if (envelope.generation == generation_->number()) {
    receive_in_generation(from, envelope.message);
  }
}

bool AgentLogic::obey(int64_t generation, Message& message) {
  if (const auto* failure = std::get_if<Failure>(&message)) {
    const Error reason = Error(failure->code, failure->message).within("the orchestrator says");
    effects_.emplace_back(Exit{.status = 1, .reason = reason});
  } else if (const auto* stop = std::get_if<Stop>(&message)) {
    say(stop->why);
    leave(0);
  } else if (std::holds_alternative<Reconnect>(message)) {
    redial("the orchestrator dropped the connection; dialling again");
  } else if (auto* request = std::get_if<Describe>(&message)) {
    std::optional<Description> known = descriptions_.ask(connection_.run(), std::move(*request));
    if (known) send(Party::orchestrator(), *std::move(known));
  } else if (const auto* emulation = std::get_if<Emulation>(&message)) {
    effects_.emplace_back(*emulation);
    say("it emulates a slower device or link, as the experiment asks");
  } else if (auto* kernels = std::get_if<Probe>(&message)) {
    probe(generation, std::move(*kernels));
  } else if (auto* plan = std::get_if<Plan>(&message)) {
    adopt(generation, std::move(*plan));
  } else if (auto* file = std::get_if<SiteFile>(&message)) {
    // A site that has only just been let in may have missed the last generation.
    if (generation > generation_->number()) begin_generation(generation);
    generation_->take(std::move(*file));
  } else {
    return false;
  }
  return true;
}

void AgentLogic::receive_in_generation(const Party& from, Message& message) {
  auto* links = std::get_if<MeasureLinks>(&message);
  if (links != nullptr && from.is_orchestrator())
    return generation_->measure_links(now_ms_, std::move(*links));
  if (generation_->plan() == nullptr) return;
  const auto* add = std::get_if<AddPeer>(&message);
  if (add != nullptr && from.is_orchestrator()) return add_peer(add->peer);
  generation_->plan()->receive(from, std::move(message));
}

// Measuring all devices is a generation of its own. A spare is also measured within one that trains.
void AgentLogic::probe(int64_t generation, Probe request) {
  if (generation > generation_->number()) {
    begin_generation(generation);
    effects_.emplace_back(Connect{request.peers, connection_.run()});
  }
  if (generation == generation_->number()) generation_->probe(std::move(request));
}

void AgentLogic::adopt(int64_t generation, Plan plan) {
  const bool is_later = generation > generation_->number();
  // A client that joins a running generation has learnt its number from the Welcome.
  const bool joins_current = generation == generation_->number() && !generation_->has_had_plan();
  if (!is_later && !joins_current) return;
  begin_generation(generation);
  if (!plan.is_for(connection_.hello().name))
    return report({.code = Code::protocol, .message = "its plan does not say truly which stages run on it"});
  effects_.emplace_back(Connect{plan.peers, connection_.run()});
  generation_->adopt(std::move(plan), connection_.run(), connection_.hello().name, *replicas_);
}

void AgentLogic::add_peer(const Peer& peer) {
  const AdoptedPlan::LinkAge age = generation_->plan()->note_link(peer);
  if (age == AdoptedPlan::LinkAge::older) return;
  // The same link again means that the answer was lost. Replacing the link would lose its messages too.
  if (age == AdoptedPlan::LinkAge::newer) effects_.emplace_back(ConnectPeer{peer, connection_.run()});
  send(Party::orchestrator(), PeerAdded{peer.name, peer.link});
}

void AgentLogic::begin_generation(int64_t number) {
  give_up_generation();
  generation_ = std::make_unique<AgentGeneration>(number);
}

void AgentLogic::give_up_generation() {
  generation_->give_up();
  // A running job cannot be stopped.
  if (engine_ == Engine::working) engine_ = Engine::stale;
}

// Jobs.

void AgentLogic::start_next_job() {
  if (std::optional<Describe> request = descriptions_.start_next()) {
    engine_ = Engine::describing;
    effects_.emplace_back(Job(*std::move(request)));
  } else if (std::optional<Job> job = generation_->next_job()) {
    engine_ = Engine::working;
    effects_.emplace_back(*std::move(job));
  }
}

void AgentLogic::finish(JobResult& result) {
  const Engine was = engine_;
  BATON_CHECK(was != Engine::idle);
  engine_ = Engine::idle;
  if (was == Engine::describing) finish_describing(result);
  if (was == Engine::working) finish_working(result);
}

void AgentLogic::finish_describing(JobResult& result) {
  if (auto* description = std::get_if<Description>(&result)) {
    const bool is_awaited = descriptions_.finish(*description);
    if (is_awaited) send(Party::orchestrator(), std::move(*description));
  } else {
    const bool is_awaited = descriptions_.finish(std::nullopt);
    if (is_awaited) report(std::get<Failure>(result));
  }
}

void AgentLogic::finish_working(JobResult& result) {
  std::visit(Overloaded{
                 [&](Failure& failure) { report(failure); },
                 [&](Profile& profile) { send(Party::orchestrator(), std::move(profile)); },
                 [&](Ready& ready) {
                   say(describe(ready));
                   send(Party::orchestrator(), ready);
                 },
                 [&](Kept& kept) {
                   say("the final model is in " + kept.folder);
                   send(Party::orchestrator(), ModelKept{});
                 },
                 [](Description&) { BATON_CHECK(!"only a Describe gives a Description"); },
                 [&](auto& of_the_plan) {
                   BATON_CHECK(generation_->plan() != nullptr);
                   generation_->plan()->finish(std::move(of_the_plan));
                 },
             },
             result);
}

// The agent stays. The orchestrator decides whether the failure ends the run, since another placement may
// fit.
void AgentLogic::report(const Failure& failure) {
  say(Error(failure.code, failure.message).render());
  send(Party::orchestrator(), failure);
  give_up_generation();
}

// The connection.

void AgentLogic::link_broke(const MeshBroken& broken) {
  if (broken.party.is_orchestrator()) {
    connection_.note_closed(now_ms_);
  } else if (generation_->plan() != nullptr) {
    send(Party::orchestrator(), LinkLost{broken.party.name(), broken.link});
  }
}

// Without this word the orchestrator would see only a lost connection.
void AgentLogic::give_up_for(const Error& reason) {
  if (connection_.is_admitted())
    send(Party::orchestrator(), Failure{.code = reason.code(), .message = reason.what()});
  fail(reason);
}

void AgentLogic::interrupt() {
  const bool can_hand_over = connection_.is_admitted() && !is_leaving_;
  is_leaving_ = true;
  if (!can_hand_over) return leave(kInterruptedStatus);
  say("handing its stages over; signal again to stop at once");
  send_heartbeat();
}

void AgentLogic::tick() {
  if (const std::optional<Error> reason = connection_.reason_to_give_up(now_ms_)) return fail(*reason);
  if (connection_.is_overdue(now_ms_)) return redial(connection_.explain_overdue());
  generation_->tick(now_ms_);
  if (connection_.take_heartbeat_turn(now_ms_)) send_heartbeat();
}

void AgentLogic::redial(const std::optional<std::string>& explanation) {
  // Without a connection there is nobody to hand the stages to.
  if (is_leaving_) return leave(kInterruptedStatus);
  give_up_generation();
  descriptions_.forget_requests();
  connection_.redial(now_ms_);
  if (explanation) say(*explanation);
  effects_.emplace_back(Redial{});
}

// Effects.

void AgentLogic::send(const Party& to, Message message) {
  count_crossing(crossings_, to, message);
  if (auto* done = std::get_if<OrderDone>(&message)) done->crossings = std::exchange(crossings_, {});
  if (auto* snapshot = std::get_if<Snapshot>(&message)) snapshot->crossings = std::exchange(crossings_, {});
  effects_.emplace_back(Send{to,
                             {.run = connection_.run(),
                              .generation = generation_->number(),
                              .message = std::move(message),
                              .session = to.is_orchestrator() ? connection_.hello().session : 0}});
}

void AgentLogic::send_heartbeat() {
  send(Party::orchestrator(), Heartbeat{.busy = engine_ != Engine::idle, .leaving = is_leaving_});
}

void AgentLogic::fail(const Error& reason) {
  effects_.emplace_back(Exit{.status = exit_status(reason.code()), .reason = reason});
}

void AgentLogic::leave(int status) {
  effects_.emplace_back(Exit{.status = status, .patience_ms = connection_.patience_ms()});
}

}  // namespace baton
