#include "simulation/world.h"

namespace baton::test {
namespace {

constexpr double kTickMs = 50;
constexpr double kLongestMs = 120'000;

}  // namespace

World::World(Scenario& played, const WorldOptions& chosen)
    : scenario(played),
      options(chosen),
      timeline(chosen.seed, chosen.calm_ms, chosen.is_steady),
      orchestrator(*this) {
  for (const Device& device : scenario.outline().devices)
    agents_.try_emplace(device.name, *this, device.name);
}

void World::start_clock() {
  timeline.after(kTickMs, [this] { tick(); });
}

void World::run() {
  orchestrator.start();
  for (auto& [name, agent] : agents_) agent.start();
  start_clock();
  while (!orchestrator.has_finished()) {
    timeline.step();
    timeline.require(timeline.now_ms() < options.calm_ms + kLongestMs + (1000 * options.work_ms),
                     "the run does not finish, though the faults have stopped");
  }
}

void World::tick() {
  start_clock();
  for (auto& [name, agent] : agents_) agent.tick();
  if (timeline.strikes("orchestrator signalled", 0.004)) orchestrator.tell(event::Interrupted{});
  orchestrator.tell(event::Tick{});
}

// This is worse than any real network: a message can outlive its connection, and even its sender and
// receiver.
void World::transmit(const Party& from, const Party& to, const Envelope& envelope) {
  if (tap) tap(from, envelope.message);
  if (is_cut(from) || timeline.strikes("loss", 0.0007)) return;
  // Weights are downloaded so seldom that the other faults hardly ever meet one.
  const auto* weight = std::get_if<Weight>(&envelope.message);
  const bool is_downloaded = weight != nullptr && weight->place && from.is_orchestrator();
  if (is_downloaded && timeline.strikes("loss within a download", 0.01)) return;
  const bool is_between_agents = !from.is_orchestrator() && !to.is_orchestrator();
  const uint64_t link = is_between_agents ? agent(from.name()).link_to(to.name()) : 0;
  const auto send = [&](bool is_late) {
    timeline.after(timeline.below(is_late ? 1500 : 3), [this, from, to, link, copy = envelope]() mutable {
      deliver(from, to, link, std::move(copy));
    });
  };
  if (timeline.strikes("repetition", 0.03)) send(timeline.below(1) < 0.7);
  send(timeline.strikes("long delay", 0.003));
}

void World::note_help(const SumStep& step) {
  auto& of_round = helpers_[step.first_step];
  of_round[step.survivors].insert(step.client);
  const auto is_unmasked = [&](const auto& entry) { return std::ssize(entry.second) >= step.threshold; };
  timeline.require(
      std::ranges::count_if(of_round, is_unmasked) <= 1,
      fmt::format("the round from step {} is unmasked for survivors that differ", step.first_step));
}

void World::deliver(const Party& from, const Party& to, uint64_t link, Envelope envelope) {
  if (is_cut(to)) return;
  // As on a real link, the receiver gets memory of its own, in which it may train.
  if (auto* weight = std::get_if<Weight>(&envelope.message)) {
    weight->value = weight->value.clone();
    if (weight->is_held) timeline.count("upload that went on");
  }
  if (const auto* need = std::get_if<Need>(&envelope.message); need != nullptr && !need->held_bytes.empty())
    timeline.count("download that went on");
  if (to.is_orchestrator()) {
    if (spy) spy(envelope);
    orchestrator.receive(from.name(), std::move(envelope));
    return;
  }
  SimulatedAgent& receiver = agent(to.name());
  // As the mesh does, an agent drops what comes on a link that it does not have, or does not have yet.
  const bool is_on_a_link = from.is_orchestrator() || (link != 0 && receiver.link_to(from.name()) == link);
  if (is_on_a_link || options.bug == PlantedBug::pipeline_ignores_generations)
    receiver.receive(from, std::move(envelope));
}

}  // namespace baton::test
