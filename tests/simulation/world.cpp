#include "simulation/world.h"

#include <algorithm>

#include "baton/engine/base/overloaded.h"

namespace baton::test {
namespace {

constexpr double kTickMs = 50;
constexpr double kLongestMs = 60'000;

bool are_equal(const TensorMap& a, const TensorMap& b) {
  return std::ranges::equal(a, b, [](const auto& x, const auto& y) {
    return x.first == y.first && std::ranges::equal(x.second.bytes(), y.second.bytes());
  });
}

/// A clock would make the plans differ from one run of a seed to the next. These kernels are so slow that the
/// planner uses several devices.
JobResult execute(Worker& worker, Job job) {
  const auto* probe = std::get_if<Probe>(&job);
  return probe == nullptr ? worker.execute(std::move(job))
                          : Profile{"eigen", 1, std::vector<double>(probe->kernels.nodes.size(), 0.01)};
}

}  // namespace

void ShakyDisk::write(const std::string& name, const Safetensors& content) {
  if (next_write == Write::works) {
    files[name] = content;
    return;
  }
  if (next_write == Write::tears && !files.contains(name))
    (files[name] = content).tensors.erase(content.tensors.begin()->first);
  throw Error(Code::write, "the disk is full");
}

World::World(const Program& program, Truth& truth, Options options)
    : program_(program),
      truth_(truth),
      learns_(truth.weights.empty()),
      options_(options),
      random_(options.seed),
      hazard_(0.1 + below(1.9)) {
  for (const Device& device : program.experiment().devices) agents_[device.name].name = device.name;
}

bool World::strikes(const char* fault, double chance) {
  if (now_ms_ >= options_.calm_ms || below(1) >= chance * hazard_) return false;
  ++counts_[fault];
  if (options_.prints) fmt::print("{:8.1f} fault: {}\n", now_ms_, fault);
  return true;
}

void World::require(bool promise, const std::string& what) const {
  if (!promise)
    throw std::runtime_error(fmt::format("seed {}, at {:.1f} ms: {}", options_.seed, now_ms_, what));
}

void World::run() {
  start_orchestrator();
  for (auto& entry : agents_) start_agent(entry.second);
  after(kTickMs, [this] { tick(); });
  while (!finished_) {
    const Action action = std::move(const_cast<Action&>(queue_.top()));
    queue_.pop();
    now_ms_ = action.at_ms;
    require(now_ms_ < options_.calm_ms + kLongestMs,
            "the run does not finish, though the faults have stopped");
    action.run();
  }
}

void World::tick() {
  after(kTickMs, [this] { tick(); });
  for (auto& [name, agent] : agents_) {
    if (!agent.logic || now_ms_ < agent.frozen_until_ms) continue;
    if (strikes("freeze", 0.004)) agent.frozen_until_ms = now_ms_ + below(1000);
    if (strikes("partition", 0.004)) agent.cut_until_ms = now_ms_ + below(1000);
    if (strikes("agent signalled", 0.003)) tell(agent, AgentLogic::Interrupted{});
    if (strikes("peer link broken", 0.003))
      tell(agent, MeshBroken{Party::device(agents_.begin()->first == name ? agents_.rbegin()->first
                                                                          : agents_.begin()->first)});
    tell(agent, AgentLogic::Tick{});
  }
  if (strikes("orchestrator signalled", 0.004)) tell(Coordinator::Interrupted{});
  tell(Coordinator::Tick{});
}

// This is worse than any real network: a message can outlive its connection, and even its sender and
// receiver.
void World::transmit(const Party& from, const Party& to, const Envelope& envelope) {
  if (is_cut(from) || strikes("loss", 0.0007)) return;
  for (int copies = strikes("repetition", 0.03) ? 2 : 1; copies > 0; --copies) {
    const bool is_late = copies == 2 ? below(1) < 0.7 : strikes("long delay", 0.003);
    after(below(is_late ? 1500 : 3),
          [this, from, to, copy = envelope]() mutable { deliver(from, to, std::move(copy)); });
  }
}

void World::deliver(const Party& from, const Party& to, Envelope envelope) {
  if (is_cut(to)) return;
  if (auto* weight = std::get_if<Weight>(&envelope.message)) weight->value = weight->value.clone();
  if (to.is_orchestrator()) {
    if (admitted_.contains(from.name()) || std::holds_alternative<Hello>(envelope.message))
      tell(AgentMessage{from.name(), "host", std::move(envelope)});
    return;
  }
  Agent& agent = agents_.at(to.name());
  if (std::holds_alternative<Weight>(envelope.message) ||
      std::holds_alternative<TensorValue>(envelope.message))
    ++agent.received;
  if (options_.unfenced && !std::holds_alternative<Plan>(envelope.message) &&
      !std::holds_alternative<Probe>(envelope.message) && !std::holds_alternative<Welcome>(envelope.message))
    envelope.generation = agent.generation;
  tell(agent, MeshMessage{from, std::move(envelope)});
}

void World::start_agent(Agent& agent) {
  agent.logic.emplace(Hello{agent.name, "secret", 0, 1, random_()});
  agent.worker = std::make_unique<Worker>(DeviceLimits{.threads = 1, .backend = "eigen"});
  agent.born_ms = now_ms_;
  dial(agent, ++agent.dial);
}

void World::end_agent(Agent& agent) {
  agent.logic.reset();
  ++agent.life;
  if (below(1) < 0.7)
    after(below(50), [this, &agent] {
      if (!agent.logic) tell(AgentClosed{agent.name});
    });
  after(50 + below(600), [this, &agent] { start_agent(agent); });
}

void World::dial(Agent& agent, int attempt) {
  after(5 + below(40), [this, &agent, attempt] {
    if (agent.dial != attempt || !agent.logic) return;
    if (!coordinator_ || is_cut(Party::device(agent.name))) return dial(agent, attempt);
    tell(agent, MeshConnected{});
  });
}

void World::tell(Agent& agent, AgentLogic::Event event) {
  if (!agent.logic) return;
  const int life = agent.life;
  if (now_ms_ < agent.frozen_until_ms) {
    return after(agent.frozen_until_ms - now_ms_, [this, &agent, life, event] {
      if (agent.life == life) tell(agent, event);
    });
  }
  for (AgentLogic::Effect& effect : agent.logic->handle(now_ms_ - agent.born_ms, std::move(event))) {
    if (agent.life != life) return;
    if (strikes("agent crash", 0.001)) return end_agent(agent);
    carry_out(agent, effect);
  }
  if (agent.logic) agent.logic->check_invariants();
}

void World::carry_out(Agent& agent, AgentLogic::Effect& effect) {
  std::visit(Overloaded{
                 [&](AgentLogic::Send& send) {
                   if (auto* heartbeat = std::get_if<Heartbeat>(&send.envelope.message)) {
                     heartbeat->work = agent.worker->work();
                     heartbeat->usage.chunks = agent.received;
                   }
                   agent.generation = send.envelope.generation;
                   transmit(Party::device(agent.name), send.to, send.envelope);
                 },
                 [&](AgentLogic::Redial&) { dial(agent, ++agent.dial); },
                 [&](Job& job) {
                   after(strikes("slow job", 0.002) ? below(1000) : below(8),
                         [this, &agent, life = agent.life, job = std::move(job)]() mutable {
                           if (agent.life == life) tell(agent, execute(*agent.worker, std::move(job)));
                         });
                 },
                 [&](AgentLogic::Say& say) {
                   if (options_.prints) fmt::print("{:8.1f} {}: {}\n", now_ms_, agent.name, say.line);
                 },
                 [&](AgentLogic::Exit&) { end_agent(agent); },
                 [](auto&) {},
             },
             effect);
}

void World::start_orchestrator() {
  std::vector<Warning> warnings;
  const Checkpoint start = store_.emplace(disk_).load(warnings).value_or(Checkpoint{});
  counts_["torn checkpoint passed over"] += std::ssize(warnings);
  require(start.step >= durable_step_,
          fmt::format("the durable checkpoint of step {} is lost", durable_step_));
  require(start.step <= logged_step_, "a checkpoint is ahead of the log");
  logged_step_ = start.step;
  coordinator_.emplace(program_, Coordinator::Options{random_(), "secret", bindings_, start});
  born_ms_ = now_ms_;
}

void World::end_orchestrator() {
  coordinator_.reset();
  ++life_;
  if (below(1) < 0.5) disk_.files.merge(disk_.removed);
  disk_.removed.clear();
  for (const std::string& name : std::exchange(admitted_, {})) {
    if (below(1) < 0.7)
      after(below(20), [this, name] { tell(agents_.at(name), MeshBroken{Party::orchestrator()}); });
  }
  after(below(500), [this] { start_orchestrator(); });
}

void World::tell(Coordinator::Event event) {
  if (!coordinator_) return;
  for (Coordinator::Effect& effect : coordinator_->handle(now_ms_ - born_ms_, std::move(event))) {
    if (strikes("orchestrator crash", 0.0008)) return end_orchestrator();
    carry_out(effect);
  }
}

void World::carry_out(Coordinator::Effect& effect) {
  std::visit(Overloaded{
                 [&](Coordinator::Send& send) {
                   if (admitted_.contains(send.key))
                     transmit(Party::orchestrator(), Party::device(send.key), send.envelope);
                 },
                 [&](Coordinator::Bind& bind) { bindings_[bind.device] = bind.key; },
                 [&](Coordinator::Admit& admit) { admitted_.insert(admit.key); },
                 [&](Coordinator::Dismiss& dismiss) { admitted_.erase(dismiss.key); },
                 [&](Coordinator::Refuse&) { require(false, "an agent is refused"); },
                 [&](Coordinator::Store& store) {
                   after(below(20), [this, life = life_, checkpoint = store.checkpoint] {
                     if (life == life_) write(checkpoint);
                   });
                 },
                 [&](Fault&) {},
                 [&](Report& report) { take(report); },
                 [&](Outcome& outcome) {
                   require(!outcome.failure, outcome.failure ? outcome.failure->render() : "");
                   if (outcome.status == Outcome::Status::interrupted) return end_orchestrator();
                   if (learns_) truth_.weights = outcome.weights;
                   require(are_equal(outcome.weights, truth_.weights), "the final weights differ");
                   require(logged_step_ == program_.experiment().steps(), "steps are missing from the log");
                   finished_ = true;
                 },
             },
             effect);
}

void World::write(const Checkpoint& checkpoint) {
  if (learns_) truth_.checkpoints[checkpoint.step] = checkpoint.state;
  require(learns_ || are_equal(checkpoint.state, truth_.checkpoints.at(checkpoint.step)),
          fmt::format("the checkpoint of step {} is wrong", checkpoint.step));
  const bool crashes = strikes("crash in mid-write", 0.03);
  const bool fails = strikes("failed write", 0.05);
  disk_.next_write =
      crashes ? ShakyDisk::Write::tears : (fails ? ShakyDisk::Write::fails : ShakyDisk::Write::works);
  Coordinator::Stored result;
  try {
    store_->save(checkpoint);
    durable_step_ = checkpoint.step;
  } catch (const Error& failure) {
    result.failure = failure;
  }
  if (crashes) return end_orchestrator();
  tell(result);
}

void World::take(const Report& report) {
  if (const auto* event = std::get_if<RunEvent>(&report)) {
    ++counts_[event->event];
    if (options_.prints)
      fmt::print("{:8.1f} {} {} {} {}\n", now_ms_, event->event, event->device, event->step.value_or(0),
                 event->detail);
  }
  const auto* step = std::get_if<StepReport>(&report);
  if (step == nullptr) return;
  ++logged_step_;
  require(step->step == logged_step_,
          fmt::format("step {} is reported where {} is due", step->step, logged_step_));
  if (learns_) truth_.losses[step->step] = step->loss;
  require(step->loss == truth_.losses.at(step->step), fmt::format("the loss of step {} differs", step->step));
}

}  // namespace baton::test
