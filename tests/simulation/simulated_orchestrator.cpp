#include "simulation/simulated_orchestrator.h"

#include "baton/engine/base/overloaded.h"
#include "baton/protocol/contracts/ownership.h"
#include "simulation/narration.h"
#include "simulation/world.h"

namespace baton::test {
namespace {

constexpr const char* kInjected = "the disk is full";

/// As WorkThreads divides the work.
std::string thread_for(const work::Task& task) {
  return std::visit(
      Overloaded{[](const work::Pool&) { return "planning"; }, [](const work::Place&) { return "planning"; },
                 [](const work::Compare&) { return "planning"; },
                 [](const work::Hash&) { return "planning"; }, [](const work::LoadBatch&) { return "data"; },
                 [](const work::OpenCache&) { return "data"; },
                 [](const work::WriteCache&) { return "data"; }, [](const work::Average&) { return "sums"; },
                 [](const work::Inspect&) { return "sums"; }, [](const work::Aggregate&) { return "sums"; },
                 [](const work::Unmask&) { return "sums"; }, [](const work::ReserveDraws&) { return "sums"; },
                 [](const auto&) { return "disk"; }},
      task);
}

}  // namespace

void ShakyDisk::write(const std::string& name, const Safetensors& content) {
  if (next_write == Write::works) {
    files[name] = content;
    return;
  }
  if (next_write == Write::tears && !files.contains(name)) {
    files[name] = content;
    files[name].tensors.erase(content.tensors.begin()->first);
  }
  throw Error(Code::write, kInjected);
}

SimulatedOrchestrator::SimulatedOrchestrator(World& world) : world_(world) {
  promises_.emplace(world.scenario, world.timeline);
}

void SimulatedOrchestrator::launch(const Checkpoint& start) {
  CoordinatorOptions options{
      .run = world_.timeline.random_number(), .secret = "secret", .bindings = bindings_, .draws = draws_};
  // A third of the orchestrators cut even these small tensors into pieces.
  if (options.run % 3 == 0 && !world_.options.is_steady) options.piece_bytes = 22;
  // Half of the orchestrators write shards, so one kind also resumes from the other.
  const size_t shard_bytes = options.run % 2 == 0 && !world_.options.is_steady ? 256 : kShardBytes;
  // The coordinator can be neither copied nor moved.
  process_.reset(new Process{Coordinator(world_.scenario.outline(), options),
                             CheckpointStore(disk_, shard_bytes), world_.timeline.now_ms(), start});
}

void SimulatedOrchestrator::start() {
  launch({});
  std::vector<Warning> warnings;
  process_->start = process_->store.load(warnings).value_or(Checkpoint{});
  world_.timeline.count("torn checkpoint passed over", std::ssize(warnings));
  promises_->start(process_->start.step);
  tell(event::Tick{});
}

void SimulatedOrchestrator::start_unchecked(const Checkpoint& start) {
  promises_.reset();
  // All devices have joined before, so the run goes on without those that do not come.
  for (const Device& device : world_.scenario.outline().devices) bindings_[device.name] = device.name;
  launch(start);
}

void SimulatedOrchestrator::crash() {
  Timeline& timeline = world_.timeline;
  for (const std::string& name : process_->admitted) {
    if (timeline.below(1) < 0.7)
      timeline.after(timeline.below(20),
                     [this, name] { world_.agent(name).tell(MeshBroken{Party::orchestrator()}); });
  }
  process_.reset();
  ++life_;
  if (timeline.below(1) < 0.5) disk_.files.merge(disk_.removed);
  disk_.removed.clear();
  if (!world_.options.is_steady) timeline.after(timeline.below(500), [this] { start(); });
}

void SimulatedOrchestrator::receive(const std::string& key, Envelope envelope) {
  if (process_ && (process_->admitted.contains(key) || std::holds_alternative<Hello>(envelope.message)))
    tell(AgentMessage{key, "host", std::move(envelope)});
}

void SimulatedOrchestrator::tell(Event event) {
  if (!process_) return;
  Timeline& timeline = world_.timeline;
  Coordinator& coordinator = process_->coordinator;
  Effects effects = coordinator.handle(timeline.now_ms() - process_->born_ms, std::move(event));
  coordinator.check_invariants();
  if (timeline.listener) {
    for (const std::string& line : narrate(effects)) timeline.say(line);
    if (process_->state != coordinator.state_name())
      timeline.say(fmt::format("[{}]", coordinator.state_name()));
    process_->state = coordinator.state_name();
  }
  for (Effect& effect : effects) {
    if (timeline.strikes("orchestrator crash", 0.0008)) {
      crash();
      return;
    }
    carry_out(effect);
  }
}

void SimulatedOrchestrator::send(effect::Send& send) {
  if (!process_->admitted.contains(send.key)) return;
  const Message& message = send.envelope.message;
  if (std::holds_alternative<Stop>(message) || std::holds_alternative<Failure>(message) ||
      std::holds_alternative<Reconnect>(message))
    process_->told.insert(send.key);
  if (const auto* order = std::get_if<Order>(&message); order != nullptr && promises_)
    promises_->check(*order, draws_);
  if (std::holds_alternative<Plan>(message)) process_->blocks_of_generation = 0;
  world_.transmit(Party::orchestrator(), Party::device(send.key), send.envelope);
}

void SimulatedOrchestrator::take(const Outcome& outcome) {
  Timeline& timeline = world_.timeline;
  timeline.require(process_->told == process_->admitted, "the run ends without a word to an agent");
  if (outcome.status == Outcome::Status::finished) {
    if (promises_) promises_->check(outcome);
    has_finished_ = true;
    return;
  }
  if (outcome.failure && !world_.options.is_steady) {
    const bool is_injected =
        process_->is_doomed && std::string_view(outcome.failure->what()).ends_with(kInjected);
    timeline.require(is_injected, outcome.failure->render());
    timeline.count("failed run");
  }
  crash();
}

void SimulatedOrchestrator::carry_out(Effect& effect) {
  std::visit(Overloaded{
                 [&](effect::Send& message) { send(message); },
                 [&](effect::Admit& admit) { process_->admitted.insert(admit.key); },
                 [&](effect::Dismiss& dismiss) {
                   world_.timeline.require(process_->told.erase(dismiss.key) > 0,
                                           "an agent is dropped without a word");
                   process_->admitted.erase(dismiss.key);
                 },
                 [&](effect::Refuse&) { world_.timeline.require(false, "an agent is refused"); },
                 [&](effect::Launch& launch) { world_.agent(launch.device).start(); },
                 [&](work::Request& request) {
                   const std::string thread = thread_for(request.task);
                   std::deque<SlowWork>& readings = process_->slow_work;
                   process_->threads[thread].emplace_back(std::move(request),
                                                          readings.empty() ? nullptr : &readings.back());
                   if (process_->threads[thread].size() == 1) begin_next(thread);
                 },
                 [&](Fault&) {},
                 [&](Report& report) {
                   if (promises_) promises_->take(report);
                 },
                 [&](Outcome& outcome) { take(outcome); },
             },
             effect);
}

void SimulatedOrchestrator::begin_next(const std::string& thread) {
  Timeline& timeline = world_.timeline;
  const double usual_ms = thread == "disk" ? 20 : 2;
  const double duration_ms = timeline.below(timeline.strikes("slow work", 0.01) ? 3000 : usual_ms);
  timeline.after(duration_ms + world_.options.work_ms, [this, thread, life = life_] {
    if (life_ == life) finish_next(thread);
  });
}

void SimulatedOrchestrator::finish_next(const std::string& thread) {
  auto& queue = process_->threads.at(thread);
  if (held.contains(std::string(work::activity_of(queue.front().first.task)))) {
    begin_next(thread);
    return;
  }
  auto [request, slow_work] = std::move(queue.front());
  queue.pop_front();
  if (!queue.empty()) begin_next(thread);
  // A crash in mid-write leaves no process to tell.
  tell(work::Answer{request.id, execute(request.task, slow_work)});
}

work::Result SimulatedOrchestrator::prepare(const work::Prepare& task) {
  if (!first_described_) first_described_ = task.descriptions;
  for (const auto& [owner, description] : task.descriptions) described_[owner] = description;
  world_.timeline.count("site added", task.from ? 1 : 0);
  const ScheduledExperiment& scheduled = world_.scenario.prepare(*first_described_, described_);
  process_->slow_work.emplace_back(scheduled, world_.scenario.folder());
  return work::Prepared{&scheduled.schedule, &scheduled.catalog.kernels(),
                        task.from.value_or(process_->start)};
}

work::Result SimulatedOrchestrator::write(const Checkpoint& checkpoint) {
  if (promises_) promises_->check(checkpoint);
  if (!first_checkpoint_) first_checkpoint_ = checkpoint;
  const bool crashes = world_.timeline.strikes("crash in mid-write", 0.03);
  disk_.next_write =
      world_.timeline.strikes("failed write", 0.05) ? ShakyDisk::Write::fails : ShakyDisk::Write::works;
  if (crashes) disk_.next_write = ShakyDisk::Write::tears;
  try {
    process_->store.save(checkpoint);
  } catch (const Error& failure) {
    if (crashes) crash();
    return failure;
  }
  if (promises_) promises_->note_durable(checkpoint.step);
  return work::Done{};
}

work::Result SimulatedOrchestrator::execute(work::Task& task, SlowWork* slow_work) {
  const bool is_survivable =
      std::holds_alternative<work::Store>(task) || std::holds_alternative<work::Bind>(task);
  if (failing.contains(std::string(work::activity_of(task))) ||
      world_.timeline.strikes("failed work", is_survivable ? 0.02 : 0.003)) {
    process_->is_doomed |= !is_survivable;
    return Error(Code::write, kInjected);
  }
  return std::visit(Overloaded{
                        [&](work::Pool& known) -> work::Result { return pool_answers(known); },
                        [&](work::Blind& known) -> work::Result { return blind_local_parties(known); },
                        [&](work::Prepare& known) { return prepare(known); },
                        [&](work::Store& known) { return write(known.checkpoint); },
                        [&](work::Bind& known) -> work::Result {
                          bindings_[known.device] = known.key;
                          return work::Done{};
                        },
                        [&](work::ReserveDraws& known) -> work::Result {
                          const work::Reserved reserved = slow_work->afford(known);
                          draws_ = known.record;
                          draws_.reserved = reserved.draws;
                          return reserved;
                        },
                        [&](work::Conclude&) -> work::Result { return work::Done{}; },
                        [&](work::Export&) -> work::Result {
                          return work::Exported{{{"a", Tensor::zeros({DType::u8, {3}})},
                                                 {"b", Tensor::zeros({DType::u8, {50}})}}};
                        },
                        [&](work::WriteCache& known) {
                          if (world_.options.bug == PlantedBug::cache_fill_restarts_its_blocks) {
                            work::WriteCache misplaced = known;
                            misplaced.block = process_->blocks_of_generation++;
                            slow_work->run(misplaced);
                          }
                          return slow_work->run(known);
                        },
                        [&](auto& known) { return slow_work->run(known); },
                    },
                    task);
}

}  // namespace baton::test
