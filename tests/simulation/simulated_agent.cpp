#include "simulation/simulated_agent.h"

#include "baton/engine/base/overloaded.h"
#include "simulation/world.h"

namespace baton::test {

void SimulatedAgent::start() {
  if (process_) return;
  const bool is_owner = world_.scenario.outline().questions.contains(name_);
  if ((is_owner || world_.scenario.sums_securely()) && !state_) state_.emplace();
  DeviceLimits limits{.threads = 1,
                      .backend = "cpu",
                      .owner = {{world_.scenario.folder()}},
                      .shares = state_ ? *state_ / "shares" : std::filesystem::path(),
                      .record = state_ ? *state_ / "record" : std::filesystem::path(),
                      .privacy_secret = Secret::from(name_),
                      .agree_with = [](const std::string&) { return Secret::from("both parties"); }};
  if (!world_.options.shares.empty()) limits.shares = world_.options.shares / name_;
  const Hello hello{.name = name_, .secret = "secret", .port = 1, .session = world_.timeline.random_number()};
  // The worker can be neither copied nor moved.
  process_.reset(new Process{AgentLogic(hello), Worker(limits), world_.timeline.now_ms()});
  frozen_until_ms_ = 0;
  dial(++dial_);
}

void SimulatedAgent::end(bool silently) {
  process_.reset();
  ++life_;
  if (silently) return;
  world_.timeline.after(world_.timeline.below(50), [this] {
    if (!process_) world_.orchestrator.tell(AgentClosed{name_});
  });
}

void SimulatedAgent::end_by_chance() {
  Timeline& timeline = world_.timeline;
  end(timeline.below(1) > 0.7);
  if (!world_.options.is_steady) timeline.after(50 + timeline.below(600), [this] { start(); });
}

void SimulatedAgent::freeze(double duration_ms) { frozen_until_ms_ = world_.timeline.now_ms() + duration_ms; }

bool SimulatedAgent::is_cut() const { return world_.timeline.now_ms() < cut_until_ms_; }

uint64_t SimulatedAgent::link_to(const std::string& peer) const {
  return process_ && process_->links.contains(peer) ? process_->links.at(peer) : 0;
}

void SimulatedAgent::break_link(const std::string& peer) {
  tell(MeshBroken{Party::device(peer), link_to(peer)});
}

void SimulatedAgent::strike() {
  Timeline& timeline = world_.timeline;
  if (timeline.strikes("freeze", 0.004)) freeze(timeline.below(1000));
  if (timeline.strikes("partition", 0.004)) cut_until_ms_ = timeline.now_ms() + timeline.below(1000);
  if (timeline.strikes("change of speed", 0.01)) slow_down(slowdown_ > 1 ? 1 : 8);
  if (!process_->links.empty() && timeline.strikes("peer link broken", 0.003)) {
    const Names peers = keys_of(process_->links);
    break_link(peers[timeline.random_number() % peers.size()]);
  }
  if (timeline.strikes("agent signalled", 0.003)) tell(AgentLogic::Interrupted{});
}

void SimulatedAgent::tick() {
  if (!process_ || world_.timeline.now_ms() < frozen_until_ms_) return;
  strike();
  tell(AgentLogic::Tick{});
}

void SimulatedAgent::dial(int attempt) {
  world_.timeline.after(5 + world_.timeline.below(40), [this, attempt] {
    if (dial_ != attempt || !process_) return;
    if (world_.orchestrator.is_running() && !is_cut()) {
      tell(MeshConnected{});
    } else {
      dial(attempt);
    }
  });
}

void SimulatedAgent::receive(const Party& from, Envelope envelope) {
  if (!process_) return;
  const Message& message = envelope.message;
  if (std::holds_alternative<Weight>(message) || std::holds_alternative<TensorValue>(message))
    ++process_->tensors_received;
  const bool is_plan = std::holds_alternative<Plan>(message);
  if (is_plan) process_->came_late = envelope.generation == process_->generation;
  const bool begins_generation =
      is_plan || std::holds_alternative<Probe>(message) || std::holds_alternative<Welcome>(message);
  if (world_.options.bug == PlantedBug::pipeline_ignores_generations && !begins_generation)
    envelope.generation = process_->generation;
  tell(MeshMessage{from, std::move(envelope)});
}

void SimulatedAgent::tell(AgentLogic::Event event) {
  if (!process_) return;
  Timeline& timeline = world_.timeline;
  const int life = life_;
  if (timeline.now_ms() < frozen_until_ms_) {
    timeline.after(frozen_until_ms_ - timeline.now_ms(), [this, life, event] {
      if (life_ == life) tell(event);
    });
    return;
  }
  AgentLogic::Effects effects =
      process_->logic.handle(timeline.now_ms() - process_->born_ms, std::move(event));
  process_->logic.check_invariants();
  for (AgentLogic::Effect& effect : effects) {
    if (timeline.strikes("agent crash", 0.001)) {
      end_by_chance();
    } else {
      carry_out(effect);
    }
    if (life_ != life) return;
  }
}

bool SimulatedAgent::uploads_weights(const TensorValue& tensor) const {
  const Experiment& experiment = world_.scenario.experiment();
  if (tensor.name == kTurnCheck) return true;
  return !experiment.clients->are_in_lock_step() && experiment.objective.model.weights.contains(tensor.name);
}

void SimulatedAgent::send(AgentLogic::Send& send) {
  Message& message = send.envelope.message;
  if (auto* heartbeat = std::get_if<Heartbeat>(&message)) {
    heartbeat->work = process_->worker.work();
    heartbeat->usage.chunks = process_->tensors_received;
  }
  auto* upload = std::get_if<TensorValue>(&message);
  const bool is_clients_upload =
      upload != nullptr && send.to.is_orchestrator() && world_.scenario.experiment().is_in_group(name_);
  const bool is_clients_slice = upload != nullptr && !send.to.is_orchestrator() &&
                                world_.scenario.experiment().is_in_group(name_) &&
                                world_.scenario.experiment().is_in_group(send.to.name());
  if (is_clients_slice && world_.timeline.strikes("misshapen slice", 0.03)) {
    upload->value = Tensor::zeros({DType::f32, {7, 1}});
  } else if (is_clients_upload && (spoils_upload_ || world_.timeline.strikes("misshapen upload", 0.002))) {
    spoils_upload_ = false;
    upload->value = Tensor::zeros({DType::f32, {7, 1}});
  } else if (is_clients_upload && uploads_weights(*upload) &&
             !world_.scenario.experiment().clients->has_workers &&
             world_.timeline.strikes("upload that is not finite", 0.01)) {
    // A worker's would come of the training itself, and so again in every replay.
    upload->value = upload->value.clone();
    upload->value.values<float>()[0] = NAN;
  }
  process_->generation = send.envelope.generation;
  world_.transmit(Party::device(name_), send.to, send.envelope);
}

JobResult SimulatedAgent::execute(Job job, double duration_ms) {
  // A clock would make the plans differ from one run of a seed to the next. These kernels are so slow that
  // the planner uses several devices.
  if (const auto* probe = std::get_if<Probe>(&job)) {
    const bool takes_gpu = name_ == "small_gpu" && probe->resources.backend == "auto";
    return Profile{.backend = takes_gpu ? "cuda" : "cpu",
                   .threads = 1,
                   .seconds = std::vector<double>(probe->kernels.nodes.size(), 0.01),
                   .pace = slowdown_,
                   .free_bytes = takes_gpu ? 1 : 0,
                   .cpu_free_bytes = takes_gpu ? 1 << 30 : 0};
  }
  if (world_.options.bug == PlantedBug::rounds_skip_a_returning_clients_load && process_->came_late &&
      std::holds_alternative<RestoreJob>(job))
    job = RestoreJob{};
  const auto* upload = std::get_if<UploadJob>(&job);
  const auto* asked = upload == nullptr ? nullptr : std::get_if<SumStep>(&upload->order.work);
  const std::optional<SumStep> step = asked == nullptr ? std::nullopt : std::optional(*asked);
  if (step && world_.options.bug == PlantedBug::clients_forget_their_survivors)
    std::filesystem::remove_all(*state_ / "shares" / "survivors");
  JobResult result = process_->worker.execute(std::move(job));
  if (step) note_answer(*step, result);
  // The times that the planner is told are those of the slow kernels above.
  constexpr double kSlowKernels = 15;
  if (auto* done = std::get_if<TaskDone>(&result)) done->seconds = kSlowKernels * duration_ms / 1000;
  return result;
}

void SimulatedAgent::note_answer(const SumStep& step, const JobResult& result) {
  const auto* done = std::get_if<TaskDone>(&result);
  if (done == nullptr) return;
  if (step.kind == SumStep::Kind::reveal && done->results.back().value.elements() > 0) world_.note_help(step);
  static constexpr std::array kDropouts = {"dropout at the keys", "dropout at the shares",
                                           "dropout at the masked words", "dropout at the unmasking"};
  // It ends before or after its answer has left.
  Timeline& timeline = world_.timeline;
  if (!timeline.strikes(kDropouts.at(static_cast<size_t>(step.kind)), 0.15)) return;
  timeline.after(timeline.below(1), [this, life = life_] {
    if (life_ == life) end_by_chance();
  });
  if (timeline.below(1) < 0.5) freeze(2);
}

void SimulatedAgent::begin(Job job) {
  Timeline& timeline = world_.timeline;
  const double duration_ms =
      timeline.strikes("slow job", 0.002) ? timeline.below(1000) : timeline.below(8) * slowdown_;
  timeline.after(duration_ms, [this, life = life_, duration_ms, job = std::move(job)]() mutable {
    if (life_ == life) tell(execute(std::move(job), duration_ms));
  });
}

void SimulatedAgent::carry_out(AgentLogic::Effect& effect) {
  std::visit(
      Overloaded{
          [&](AgentLogic::Send& message) { send(message); },
          [&](AgentLogic::Redial&) {
            process_->links.clear();
            dial(++dial_);
          },
          [&](AgentLogic::Connect& connect) {
            process_->links.clear();
            for (const Peer& peer : connect.peers) process_->links[peer.name] = peer.link;
          },
          [&](AgentLogic::ConnectPeer& connect) { process_->links[connect.peer.name] = connect.peer.link; },
          [&](Job& job) { begin(std::move(job)); },
          [&](AgentLogic::Say& say) {
            if (!world_.options.is_steady) world_.timeline.say(name_ + " says: " + say.line);
          },
          [&](AgentLogic::Exit&) { end_by_chance(); },
          [](auto&) {},
      },
      effect);
}

}  // namespace baton::test
