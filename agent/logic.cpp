#include "baton/agent/logic.h"

#include <algorithm>
#include "baton/engine/base/overloaded.h"
#include "baton/engine/base/units.h"
#include "baton/engine/platform/doorbell.h"

namespace baton {
namespace {

// A closing orchestrator's last message can arrive just after the news that the connection closed.
constexpr double kLastWordsMs = 300;
constexpr double kLongestAttemptMs = 30'000;
constexpr const char* kReachIt =
    "check that the run is going, that it has --listen 0.0.0.0:PORT, and that this port is open; "
    "--orchestrator HOST:PORT dials another address";

}  // namespace

AgentLogic::AgentLogic(Hello hello, int64_t wait_ms)
    : hello_(std::move(hello)), terms_{.patience_ms = wait_ms} {
  if (wait_ms > 0) give_up_ms_ = wait_ms;
}

AgentLogic::Effects AgentLogic::handle(double now_ms, Event event) {
  now_ms_ = now_ms;
  std::visit(Overloaded{
                 [&](MeshMessage& delivery) { receive(delivery); },
                 [&](MeshConnected&) {
                   if (welcomed_) return;
                   send(Party::orchestrator(), hello_);
                   deadline_ms_ = now_ms_ + attempt_ms_;
                 },
                 [&](MeshRejected& rejected) {
                   if (!welcomed_) fail(rejected.reason);
                 },
                 [&](MeshBroken& broken) { link_broke(broken); },
                 [&](MeshActive&) {
                   if (welcomed_ && !uplink_broken_)
                     deadline_ms_ = now_ms_ + static_cast<double>(terms_.heartbeat_timeout_ms);
                 },
                 [&](JobResult& result) { finish(result); },
                 [&](Tick&) { tick(); },
                 [&](Interrupted&) { interrupt(); },
             },
             event);
  if (!busy_) start_next_job();
  return std::exchange(effects_, {});
}

void AgentLogic::send(Party to, Message message) {
  count_crossing(crossings_, to, message);
  if (auto* done = std::get_if<OrderDone>(&message)) done->crossings = std::exchange(crossings_, {});
  if (auto* snapshot = std::get_if<Snapshot>(&message)) snapshot->crossings = std::exchange(crossings_, {});
  const uint64_t session = to.is_orchestrator() ? hello_.session : 0;
  effects_.emplace_back(Send{std::move(to), {run_, generation_, std::move(message), session}});
}

void AgentLogic::fail(const Error& reason) {
  effects_.emplace_back(Exit{exit_status(reason.code()), reason});
}

void AgentLogic::receive(MeshMessage& delivery) {
  Envelope& envelope = delivery.envelope;
  Message& message = envelope.message;
  const bool from_orchestrator = delivery.from.is_orchestrator();
  if (!welcomed_) {
    if (!from_orchestrator) return;
    if (const auto* failure = std::get_if<Failure>(&message))
      fail(Error(failure->code, failure->message).within("refused"));
    if (const auto* welcome = std::get_if<Welcome>(&message);
        welcome != nullptr && welcome->session == hello_.session)
      join(envelope, *welcome);
    return;
  }
  if (envelope.run != run_ || (from_orchestrator && envelope.session != hello_.session)) return;
  if (from_orchestrator) {
    if (!uplink_broken_) deadline_ms_ = now_ms_ + static_cast<double>(terms_.heartbeat_timeout_ms);
    command(envelope.generation, message);
  }
  if (const auto* ping = std::get_if<Ping>(&message)) send(delivery.from, Pong{ping->number});
  if (const auto* pong = std::get_if<Pong>(&message); pong != nullptr && prober_)
    send(prober_->take(now_ms_, delivery.from, *pong));
  if (envelope.generation != generation_ || !scheduler_) return;
  if (auto* tensor = std::get_if<TensorValue>(&message)) {
    scheduler_->add(std::move(*tensor));
  } else if (const auto* norms = std::get_if<Norms>(&message)) {
    scheduler_->add(*norms);
  } else if (from_orchestrator) {
    obey(message);
  } else if (const auto* replica = std::get_if<Weight>(&message); replica != nullptr && keeps_copies_) {
    replicas_.put(replica->step, replica->name, replica->value);
  }
}

void AgentLogic::command(int64_t generation, Message& message) {
  if (const auto* failure = std::get_if<Failure>(&message)) {
    effects_.emplace_back(Exit{1, Error(failure->code, failure->message).within("the orchestrator says")});
  } else if (const auto* stop = std::get_if<Stop>(&message)) {
    effects_.emplace_back(Say{stop->why});
    leave(0);
  } else if (std::holds_alternative<Reconnect>(message)) {
    redial("the orchestrator dropped the connection");
  } else if (auto* request = std::get_if<Describe>(&message)) {
    if (auto known = describing_.ask(run_, std::move(*request)))
      send(Party::orchestrator(), *std::move(known));
  } else if (const auto* emulation = std::get_if<Emulation>(&message)) {
    effects_.emplace_back(*emulation);
    effects_.emplace_back(Say{"it emulates a slower device or link, as the experiment asks"});
  } else if (auto* kernels = std::get_if<Probe>(&message)) {
    probe(generation, std::move(*kernels));
  } else if (auto* links = std::get_if<MeasureLinks>(&message);
             links != nullptr && generation == generation_) {
    send(prober_.emplace(std::move(links->parties)).tick(now_ms_));
  } else if (auto* plan = std::get_if<Plan>(&message);
             plan != nullptr && (generation > generation_ || (generation == generation_ && !has_had_plan_))) {
    adopt(generation, std::move(*plan));
  }
}

// A survey of all devices is a generation of its own. A spare is also measured within one that trains.
void AgentLogic::probe(int64_t generation, Probe request) {
  if (generation > generation_) {
    drop_plan();
    generation_ = generation;
    has_had_plan_ = false;
    effects_.emplace_back(Connect{request.peers, run_});
  }
  if (generation == generation_ && !has_stages_) errands_.emplace_back(std::move(request));
}

void AgentLogic::send(std::optional<Outgoing> outgoing) {
  if (outgoing) send(std::move(outgoing->to), std::move(outgoing->message));
}

void AgentLogic::join(const Envelope& envelope, const Welcome& welcome) {
  welcomed_ = true;
  run_ = envelope.run;
  generation_ = envelope.generation;
  has_had_plan_ = false;
  terms_ = welcome;
  deadline_ms_ = now_ms_ + static_cast<double>(terms_.heartbeat_timeout_ms);
  attempt_ms_ = kFirstAttemptMs;
  give_up_ms_.reset();
  has_said_no_answer_ = false;
  effects_.emplace_back(Admitted{});
  effects_.emplace_back(Say{fmt::format("joined as '{}'", hello_.name)});
}

void AgentLogic::obey(Message& message) {
  if (auto* weight = std::get_if<Weight>(&message);
      weight != nullptr && loading_ && missing_weights_.erase(weight->name) > 0) {
    loading_->weights[weight->name] = std::move(weight->value);
  } else if (const auto* order = std::get_if<Order>(&message)) {
    scheduler_->add(*order);
    replicas_.settle(order->settled_step);
  } else if (const auto* abandon = std::get_if<Abandon>(&message)) {
    scheduler_->add(*abandon);
  } else if (const auto* add = std::get_if<AddPeer>(&message)) {
    add_peer(add->peer);
  }
}

void AgentLogic::add_peer(const Peer& peer) {
  const auto known = links_.find(peer.name);
  if (known != links_.end() && peer.link < known->second) return;
  if (known == links_.end() || peer.link > known->second) effects_.emplace_back(ConnectPeer{peer, run_});
  links_[peer.name] = peer.link;
  send(Party::orchestrator(), PeerAdded{peer.name, peer.link});
}

void AgentLogic::finish_describing(JobResult& result) {
  job_is_stale_ = false;
  if (auto* description = std::get_if<Description>(&result)) {
    if (describing_.finish(*description)) send(Party::orchestrator(), std::move(*description));
  } else if (describing_.finish(std::nullopt)) {
    finish(result);
  }
}

void AgentLogic::drop_plan() {
  scheduler_.reset();
  loading_.reset();
  errands_.clear();
  prober_.reset();
  has_stages_ = false;
  missing_weights_.clear();
  job_is_stale_ = busy_;
}

void AgentLogic::adopt(int64_t generation, Plan plan) {
  drop_plan();
  generation_ = generation;
  has_had_plan_ = true;
  links_.clear();
  for (const Peer& peer : plan.peers) links_[peer.name] = peer.link;
  scheduler_.emplace(plan, hello_.name);
  has_stages_ = !plan.stages.empty();
  keeps_copies_ = plan.keeps_copies();
  const auto* pipeline = std::get_if<PipelineRole>(&plan.role);
  replica_to_ = pipeline != nullptr ? pipeline->replica_to : "";
  TensorMap found = replicas_.collect(plan);
  for (const auto& entry : plan.start.checksums) {
    if (!found.contains(entry.first)) missing_weights_.insert(entry.first);
  }
  for (const std::string& name : plan.start.stored) missing_weights_.erase(name);
  if (!missing_weights_.empty()) errands_.emplace_back(UnloadJob{});
  effects_.emplace_back(Connect{plan.peers, run_});
  loading_ = LoadJob{.plan = std::move(plan), .weights = std::move(found), .run = run_};
}

void AgentLogic::finish(JobResult& result) {
  busy_ = false;
  if (describing_.is_reading()) return finish_describing(result);
  if (std::exchange(job_is_stale_, false)) return;
  std::visit(Overloaded{
                 [&](Ready& ready) {
                   effects_.emplace_back(
                       Say{ready.planned_bytes == 0
                               ? "waiting as a spare"
                               : fmt::format("training on {} with {} thread{}, in {}", ready.backend,
                                             ready.threads, ready.threads == 1 ? "" : "s",
                                             format_bytes(static_cast<double>(ready.planned_bytes)))});
                   send(Party::orchestrator(), ready);
                 },
                 [&](Saved& saved) { share(saved); },
                 [&](Unloaded&) {
                   send(Party::orchestrator(), Need{{missing_weights_.begin(), missing_weights_.end()}});
                 },
                 [&](Profile& profile) { send(Party::orchestrator(), std::move(profile)); },
                 [&](Description& description) { send(Party::orchestrator(), std::move(description)); },
                 [&](Failure& failure) {
                   // The orchestrator decides whether that ends the run: another placement may fit.
                   effects_.emplace_back(Say{Error(failure.code, failure.message).render()});
                   send(Party::orchestrator(), failure);
                   drop_plan();
                 },
                 [&](TaskDone& done) { scheduler_->finish(std::move(done)); },
             },
             result);
}

void AgentLogic::share(const Saved& saved) {
  scheduler_->finish({});
  // The engine goes on while the snapshot is encoded.
  start_next_job();
  for (const auto& [name, value] : saved.weights) {
    send(Party::orchestrator(), Weight{name, value, saved.step});
    if (!replica_to_.empty()) send(Party::device(replica_to_), Weight{name, value, saved.step, true});
    if (keeps_copies_) replicas_.put(saved.step, name, value);
  }
  send(Party::orchestrator(), Snapshot{saved.step, std::ssize(saved.weights)});
}

void AgentLogic::start_next_job() {
  if (auto request = describing_.start_next()) {
    busy_ = true;
    effects_.emplace_back(Job(*std::move(request)));
    return;
  }
  if (!errands_.empty()) {
    busy_ = true;
    effects_.emplace_back(std::move(errands_.front()));
    errands_.pop_front();
    return;
  }
  if (!scheduler_) return;
  std::optional<Job> job;
  if (!loading_) {
    job = scheduler_->next();
  } else if (missing_weights_.empty()) {
    replicas_.keep(loading_->plan, loading_->weights);
    job = *std::exchange(loading_, std::nullopt);
  }
  // The job first: the engine then works while the shell encodes and sends.
  busy_ = job.has_value();
  if (job) effects_.emplace_back(*std::move(job));
  for (Outgoing& outgoing : scheduler_->take_outgoing())
    send(std::move(outgoing.to), std::move(outgoing.message));
}

void AgentLogic::link_broke(const MeshBroken& broken) {
  if (!broken.party.is_orchestrator()) {
    if (scheduler_) send(Party::orchestrator(), LinkLost{broken.party.name(), broken.link});
    return;
  }
  uplink_broken_ = true;
  deadline_ms_ = std::min(deadline_ms_, now_ms_ + kLastWordsMs);
}

void AgentLogic::interrupt() {
  if (std::exchange(leaving_, true) || !welcomed_) {
    leave(kInterruptedStatus);
    return;
  }
  effects_.emplace_back(Say{"handing its stages over; signal again to stop at once"});
  send(Party::orchestrator(), Heartbeat{.busy = busy_, .leaving = true});
}

void AgentLogic::redial(const std::string& why) {
  if (leaving_) {
    leave(kInterruptedStatus);
    return;
  }
  if (std::exchange(welcomed_, false)) give_up_ms_ = now_ms_ + static_cast<double>(terms_.patience_ms);
  drop_plan();
  describing_.forget_requests();
  ++hello_.session;
  uplink_broken_ = false;
  deadline_ms_ = now_ms_ + attempt_ms_;
  if (!why.empty()) effects_.emplace_back(Say{why + "; dialling again"});
  effects_.emplace_back(Redial{});
}

void AgentLogic::tick() {
  if (give_up_ms_ && now_ms_ > *give_up_ms_) {
    if (terms_.heartbeat_timeout_ms == 0)
      return fail(
          error(Code::lost, "no orchestrator has answered within {}", format_seconds(*give_up_ms_ / 1000))
              .hint(kReachIt));
    return fail(error(Code::lost, "the orchestrator has been gone for {}",
                      format_clock(static_cast<double>(terms_.patience_ms) / 1000))
                    .hint("start this agent again once the run is resumed"));
  }
  if (now_ms_ > deadline_ms_) {
    if (uplink_broken_) return redial("the connection to the orchestrator closed");
    if (welcomed_)
      return redial(fmt::format("the orchestrator has been silent for {} ms", terms_.heartbeat_timeout_ms));
    attempt_ms_ = std::min(2 * attempt_ms_, kLongestAttemptMs);
    if (!std::exchange(has_said_no_answer_, true))
      effects_.emplace_back(Say{fmt::format("no answer yet, and it goes on dialling: {}", kReachIt)});
    return redial("");
  }
  if (prober_) send(prober_->tick(now_ms_));
  if (!welcomed_ || now_ms_ < next_heartbeat_ms_) return;
  next_heartbeat_ms_ = now_ms_ + heartbeat_interval_ms(terms_.heartbeat_timeout_ms);
  send(Party::orchestrator(), Heartbeat{.busy = busy_, .leaving = leaving_});
}

}  // namespace baton
