#include "baton/agent/logic.h"

#include "baton/engine/base/overloaded.h"
#include "baton/engine/base/units.h"

namespace baton {
namespace {

// A closing orchestrator's last message can arrive just after the news that the connection closed.
constexpr double kLastWordsMs = 300;

}  // namespace

AgentLogic::Effects AgentLogic::handle(double now_ms, Event event) {
  now_ms_ = now_ms;
  std::visit(Overloaded{
                 [&](Mesh::Delivery& delivery) { receive(delivery); },
                 [&](Mesh::Connected&) {
                   if (!welcomed_) send(kOrchestrator, hello_);
                 },
                 [&](Mesh::Rejected& rejected) {
                   if (!welcomed_)
                     effects_.emplace_back(Exit{exit_status(rejected.reason.code()), rejected.reason});
                 },
                 [&](Mesh::Broken& broken) { link_broke(broken.peer); },
                 [&](JobResult& result) { finish(result); },
                 [&](Tick&) { tick(); },
                 [&](Interrupted&) {
                   if (welcomed_) send(kOrchestrator, Failure{Code::lost, "its agent was told to stop"});
                   effects_.emplace_back(Exit{130});
                 },
             },
             event);
  if (!busy_) start_next_job();
  return std::exchange(effects_, {});
}

void AgentLogic::send(std::string to, Message message) {
  effects_.emplace_back(Send{std::move(to), {run_, generation_, std::move(message)}});
}

void AgentLogic::fail(const Error& reason) {
  effects_.emplace_back(Exit{exit_status(reason.code()), reason});
}

void AgentLogic::receive(Mesh::Delivery& delivery) {
  Message& message = delivery.envelope.message;
  const bool from_orchestrator = delivery.from == kOrchestrator;
  if (const auto* failure = std::get_if<Failure>(&message); failure != nullptr && from_orchestrator) {
    const Error reason(failure->code, failure->message);
    if (!welcomed_) return fail(reason.within("refused"));
    effects_.emplace_back(Exit{1, reason.within("the run ended")});
    return;
  }
  if (const auto* welcome = std::get_if<Welcome>(&message);
      welcome != nullptr && from_orchestrator && !welcomed_) {
    welcomed_ = true;
    run_ = delivery.envelope.run;
    timeout_ms_ = welcome->heartbeat_timeout_ms;
    effects_.emplace_back(Admitted{});
    effects_.emplace_back(Say{fmt::format("joined as '{}'", hello_.name)});
  }
  if (!welcomed_ || delivery.envelope.run != run_) return;
  if (from_orchestrator) {
    if (!uplink_broken_) silent_deadline_ms_ = now_ms_ + static_cast<double>(timeout_ms_);
    if (std::holds_alternative<Stop>(message)) {
      effects_.emplace_back(Say{"the run has finished"});
      effects_.emplace_back(Exit{});
    } else if (auto* plan = std::get_if<Plan>(&message);
               plan != nullptr && delivery.envelope.generation > generation_) {
      adopt(delivery.envelope.generation, std::move(*plan));
    }
  }
  if (delivery.envelope.generation != generation_ || !scheduler_) return;
  if (auto* tensor = std::get_if<TensorValue>(&message)) {
    scheduler_->add(std::move(*tensor));
  } else if (const auto* norms = std::get_if<Norms>(&message)) {
    scheduler_->add(*norms);
  } else if (from_orchestrator) {
    obey(message);
  }
}

void AgentLogic::obey(Message& message) {
  if (auto* weight = std::get_if<Weight>(&message);
      weight != nullptr && loading_ && missing_weights_.erase(weight->name) > 0) {
    loading_->weights[weight->name] = std::move(weight->value);
  } else if (const auto* order = std::get_if<Order>(&message); order != nullptr && scheduler_) {
    scheduler_->add(*order);
  } else if (std::holds_alternative<Collect>(message)) {
    collect_ = true;
  }
}

void AgentLogic::adopt(int64_t generation, Plan plan) {
  generation_ = generation;
  scheduler_.emplace(plan, hello_.name);
  missing_weights_ = state_names(plan);
  effects_.emplace_back(Connect{plan.peers});
  loading_ = LoadJob{std::move(plan)};
}

void AgentLogic::finish(JobResult& result) {
  busy_ = false;
  std::visit(
      Overloaded{
          [&](Ready& ready) {
            effects_.emplace_back(Say{fmt::format("training on {} with {} thread{}, in {}", ready.backend,
                                                  ready.threads, ready.threads == 1 ? "" : "s",
                                                  format_bytes(static_cast<double>(ready.planned_bytes)))});
            send(kOrchestrator, ready);
          },
          [&](Saved& saved) {
            for (auto& [name, value] : saved.weights) send(kOrchestrator, Weight{name, value});
            send(kOrchestrator, Collected{});
          },
          [&](Failure& failure) {
            send(kOrchestrator, failure);
            fail({failure.code, failure.message});
            scheduler_.reset();
          },
          [&](auto& progress) {
            if (scheduler_) scheduler_->finish(std::move(progress));
          },
      },
      result);
}

void AgentLogic::start_next_job() {
  if (!scheduler_) return;
  std::optional<Job> job;
  if (loading_) {
    if (missing_weights_.empty()) job = *std::exchange(loading_, std::nullopt);
  } else {
    job = std::exchange(collect_, false) ? SaveJob{} : scheduler_->next();
  }
  // The job first: the engine then works while the shell encodes and sends.
  busy_ = job.has_value();
  if (job) effects_.emplace_back(*std::move(job));
  for (Outgoing& outgoing : scheduler_->take_outgoing())
    send(std::move(outgoing.to), std::move(outgoing.message));
}

void AgentLogic::link_broke(const std::string& peer) {
  if (!welcomed_) return;
  if (peer != kOrchestrator) return send(kOrchestrator, LinkLost{peer});
  uplink_broken_ = true;
  silent_deadline_ms_ = std::min(silent_deadline_ms_, now_ms_ + kLastWordsMs);
}

void AgentLogic::tick() {
  if (!welcomed_) return;
  if (now_ms_ > silent_deadline_ms_) {
    return fail(uplink_broken_
                    ? error(Code::lost, "the connection to the orchestrator closed")
                    : error(Code::lost, "the orchestrator has been silent for {} ms", timeout_ms_));
  }
  if (now_ms_ < next_heartbeat_ms_) return;
  next_heartbeat_ms_ = now_ms_ + heartbeat_interval_ms(timeout_ms_);
  send(kOrchestrator, Heartbeat{});
}

}  // namespace baton
