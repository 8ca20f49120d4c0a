#include "baton/orchestrator/coordinator/coordinator.h"

#include <algorithm>

#include "baton/engine/base/overloaded.h"

namespace baton {
namespace {

// Enough that agents never wait for the orchestrator between steps.
constexpr int64_t kOrdersAhead = 4;

}  // namespace

Coordinator::Coordinator(const Program& program, Deployment deployment, Options options)
    : program_(program),
      experiment_(program.experiment()),
      deployment_(std::move(deployment)),
      options_(std::move(options)),
      feeder_(program),
      ledger_(program),
      weights_(experiment_.objective.model.state()) {}

Coordinator::Effects Coordinator::handle(double now_ms, Event event) {
  now_ms_ = now_ms;
  if (phase_ == Phase::ended) return {};
  std::visit(Overloaded{
                 [&](Hub::Delivery& delivery) { receive(delivery); },
                 [&](Hub::Closed& closed) {
                   if (const Member* member = find_by_key(closed.key))
                     lose(member->report.device, "its connection closed");
                 },
                 [&](Exited& exited) { lose(exited.device, "its agent " + exited.how); },
                 [&](Tick&) { tick(); },
                 [&](Interrupted&) { end({Outcome::Status::interrupted}); },
             },
             event);
  return std::exchange(effects_, {});
}

Coordinator::Member* Coordinator::find_by_key(const std::string& key) {
  for (auto& entry : members_) {
    if (entry.second.key == key) return &entry.second;
  }
  return nullptr;
}

void Coordinator::send(const std::string& device, Message message) {
  effects_.emplace_back(Send{members_.at(device).key, {options_.run, generation_, std::move(message)}});
}

void Coordinator::receive(Hub::Delivery& delivery) {
  if (const auto* hello = std::get_if<Hello>(&delivery.envelope.message)) return greet(delivery, *hello);
  Member* member = find_by_key(delivery.key);
  if (member == nullptr || delivery.envelope.run != options_.run) return;
  member->heard_ms = now_ms_;
  Message& message = delivery.envelope.message;
  const std::string& device = member->report.device;
  if (const auto* heartbeat = std::get_if<Heartbeat>(&message)) {
    member->report.usage = heartbeat->usage;
    effects_.emplace_back(member->report);
  } else if (const auto* failure = std::get_if<Failure>(&message)) {
    if (failure->code == Code::lost) return lose(device, failure->message);
    end({Outcome::Status::failed, error(failure->code, "device '{}': {}", device, failure->message)
                                      .at(experiment_.device(device).where)});
  } else if (delivery.envelope.generation == generation_) {
    hear(*member, message);
  }
}

std::optional<Failure> Coordinator::objection(const std::string& key, const Hello& hello) const {
  if (!same_secret(hello.secret, options_.secret))
    return Failure{Code::token, "the join token is wrong for this run"};
  const Names wanted = deployment_.devices();
  if (std::ranges::count(wanted, hello.name) == 0) {
    return Failure{Code::placement, fmt::format("this run has no stage for a device '{}'; {}",
                                                hello.name.substr(0, 100), suggest(hello.name, wanted))};
  }
  if (members_.contains(hello.name))
    return Failure{Code::placement, fmt::format("device '{}' has already joined", hello.name)};
  for (const auto& [name, member] : members_) {
    if (member.key != key) continue;
    return Failure{
        Code::token,
        fmt::format("this agent has the same key as device '{}'; give each its own --state folder", name)};
  }
  return std::nullopt;
}

void Coordinator::greet(const Hub::Delivery& delivery, const Hello& hello) {
  if (auto failure = objection(delivery.key, hello)) {
    effects_.emplace_back(RunEvent{
        .event = "refused", .detail = fmt::format("an agent at {}: {}", delivery.host, failure->message)});
    effects_.emplace_back(Refuse{delivery.key, {.message = *std::move(failure)}});
    return;
  }
  members_[hello.name] = {delivery.key, {delivery.host, hello.port}, now_ms_, {hello.name}};
  effects_.emplace_back(Admit{delivery.key});
  effects_.emplace_back(RunEvent{"joined", hello.name, hello.pid});
  effects_.emplace_back(members_[hello.name].report);
  send(hello.name, Welcome{experiment_.recovery.heartbeat_timeout_ms});
  if (missing().empty()) hand_out_plans();
}

Names Coordinator::missing() const {
  Names names = deployment_.devices();
  std::erase_if(names, [&](const std::string& name) { return members_.contains(name); });
  return names;
}

Plan Coordinator::plan_for(const std::string& device) const {
  const Device& limits = experiment_.device(device);
  const Training& training = experiment_.training;
  Plan plan{experiment_.seed, training.optimizer,  training.clip_norm,
            limits.threads,   limits.memory_bytes, limits.backend};
  for (const StageProgram& stage : deployment_.stages) {
    plan.stage_devices.push_back(deployment_.placement[stage.index].device);
    if (plan.stage_devices.back() == device) plan.stages.push_back(stage);
  }
  // A loopback address means another machine's own to anyone who is not here too.
  const bool is_here = members_.at(device).address.is_loopback();
  for (const auto& [name, member] : members_) {
    const bool can_dial = member.address.port != 0 && (is_here || !member.address.is_loopback());
    if (name != device) plan.peers.push_back({name, member.key, can_dial ? member.address.text() : ""});
  }
  return plan;
}

void Coordinator::hand_out_plans() {
  phase_ = Phase::loading;
  ++generation_;
  effects_.emplace_back(Planned{deployment_.placement});
  for (auto& [device, member] : members_) {
    member.awaited = true;
    Plan plan = plan_for(device);
    const std::set<std::string> names = state_names(plan);
    send(device, std::move(plan));
    for (const std::string& name : names) send(device, Weight{name, weights_.at(name)});
  }
}

/// Whether this was the last member that the phase waited for.
bool Coordinator::arrive(Member& member) {
  effects_.emplace_back(member.report);
  return std::exchange(member.awaited, false) &&
         std::ranges::none_of(members_, [](const auto& entry) { return entry.second.awaited; });
}

void Coordinator::hear(Member& member, Message& message) {
  const std::string& device = member.report.device;
  if (const auto* lost = std::get_if<LinkLost>(&message); lost != nullptr && members_.contains(lost->peer)) {
    lose(lost->peer, fmt::format("its link to '{}' broke", device));
  } else if (const auto* ready = std::get_if<Ready>(&message); ready != nullptr && phase_ == Phase::loading) {
    member.report.ready = *ready;
    if (!arrive(member)) return;
    phase_ = Phase::running;
    issue_orders();
  } else if (const auto* done = std::get_if<OrderDone>(&message);
             done != nullptr && phase_ == Phase::running) {
    for (Report& report : ledger_.record(now_ms_, device, *done)) effects_.emplace_back(std::move(report));
    if (auto failure = ledger_.divergence()) return end({Outcome::Status::failed, std::move(failure)});
    issue_orders();
  } else if (auto* weight = std::get_if<Weight>(&message); weight != nullptr && phase_ == Phase::collecting) {
    const auto found = weights_.find(weight->name);
    if (found != weights_.end() && found->second.type() == weight->value.type())
      found->second = std::move(weight->value);
  } else if (const auto* collected = std::get_if<Collected>(&message);
             collected != nullptr && phase_ == Phase::collecting) {
    member.report.usage = collected->usage;
    if (!arrive(member)) return;
    TensorMap result = experiment_.objective.model.result();
    for (auto& [name, value] : result) value = weights_.at(name);
    end({.weights = result});
  }
}

void Coordinator::issue_orders() {
  const Names devices = deployment_.devices();
  while (ledger_.issued() < std::min(program_.size(), ledger_.done() + kOrdersAhead)) {
    const Program::Item item = program_.at(ledger_.issued());
    Feeder::Feed feed = feeder_.feed(item, deployment_.stages);
    ledger_.issue(now_ms_, devices, std::move(feed.counts), feed.samples);
    for (const std::string& device : devices) send(device, item.order);
    for (TensorValue& tensor : feed.tensors) {
      const std::string& device = deployment_.placement[tensor.stage].device;
      send(device, std::move(tensor));
    }
  }
  if (ledger_.done() < program_.size()) return;
  phase_ = Phase::collecting;
  for (auto& [device, member] : members_) {
    member.awaited = true;
    send(device, Collect{});
  }
}

void Coordinator::tick() {
  const Recovery& recovery = experiment_.recovery;
  for (const auto& [device, member] : members_) {
    if (now_ms_ - member.heard_ms <= static_cast<double>(recovery.heartbeat_timeout_ms)) continue;
    return lose(device, fmt::format("it was silent for {} ms", recovery.heartbeat_timeout_ms));
  }
  if (now_ms_ >= next_heartbeat_ms_) {
    next_heartbeat_ms_ = now_ms_ + heartbeat_interval_ms(recovery.heartbeat_timeout_ms);
    for (const auto& entry : members_) send(entry.first, Heartbeat{});
  }
  if (phase_ != Phase::joining) return;
  const Names absent = missing();
  if (recovery.wait_ms && now_ms_ > static_cast<double>(*recovery.wait_ms)) {
    return end({Outcome::Status::failed,
                error(Code::lost, "{} did not join within {} ms", quoted_list(absent), *recovery.wait_ms)});
  }
  if (std::exchange(reported_missing_, absent) == absent) return;
  for (const std::string& device : absent) {
    if (!experiment_.device(device).local) effects_.emplace_back(RunEvent{"waiting", device});
  }
}

void Coordinator::lose(const std::string& device, const std::string& why) {
  effects_.emplace_back(RunEvent{.event = "lost", .device = device, .step = ledger_.step(), .detail = why});
  end({Outcome::Status::failed,
       error(Code::lost, "lost device '{}' after step {}: {}", device, ledger_.step(), why)});
}

void Coordinator::end(Outcome outcome) {
  phase_ = Phase::ended;
  Message last = Stop{};
  if (outcome.status == Outcome::Status::interrupted)
    last = Failure{Code::lost, "the orchestrator was interrupted"};
  if (outcome.failure) last = Failure{outcome.failure->code(), outcome.failure->what()};
  for (const auto& entry : members_) send(entry.first, last);
  effects_.emplace_back(std::move(outcome));
}

}  // namespace baton
