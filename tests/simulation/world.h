// The real coordinator, agent logic, engine, planner and checkpoint store, under a simulated clock, network
// and disk. This class is the network between the simulated processes, and the source of most faults.
#pragma once

#include "simulation/simulated_agent.h"
#include "simulation/simulated_orchestrator.h"

namespace baton::test {

/// Mistakes that the simulation makes on Baton's behalf, to show that it would notice them. There is one for
/// each mode of work.
enum class PlantedBug : uint8_t {
  none,
  /// Agents take any message as one of their own generation.
  pipeline_ignores_generations,
  /// A client that has joined a running generation keeps the weights that it got with its plan.
  rounds_skip_a_returning_clients_load,
  /// A later generation's blocks go into the cache by their orders' numbers, which start again from 0.
  cache_fill_restarts_its_blocks,
  /// Clients help to unmask a replayed round for any survivors.
  clients_forget_their_survivors,
};

struct WorldOptions {
  uint64_t seed = 0;
  /// Faults stop then.
  double calm_ms = 0;
  /// Nothing is left to chance, and a process that has ended stays so.
  bool is_steady = false;
  /// Each piece of the orchestrator's slow work takes this much longer.
  double work_ms = 0;
  PlantedBug bug = PlantedBug::none;
  /// If it is set, each agent keeps its shares in a folder of this one, which outlives the world.
  std::filesystem::path shares;
};

class World {
 public:
  /// If the scenario has no truth yet, the world fills it in.
  World(Scenario& played, const WorldOptions& chosen);

  /// Starts all processes, and returns when the run has finished. Throws std::runtime_error for a broken
  /// promise.
  void run();
  /// Lets the clock tick for the processes that the caller starts.
  void start_clock();

  SimulatedAgent& agent(const std::string& name) { return agents_.at(name); }
  void transmit(const Party& from, const Party& to, const Envelope& envelope);
  /// A client has revealed its shares. No round may be unmasked for two sets of survivors.
  void note_help(const SumStep& step);

  /// If it is set, it sees all that reaches the orchestrator.
  std::function<void(const Envelope&)> spy;
  /// If it is set, it sees all that anyone sends, with the sender.
  std::function<void(const Party&, const Message&)> tap;

  Scenario& scenario;
  const WorldOptions options;
  Timeline timeline;
  SimulatedOrchestrator orchestrator;

 private:
  void tick();
  void deliver(const Party& from, const Party& to, uint64_t link, Envelope envelope);
  bool is_cut(const Party& party) { return !party.is_orchestrator() && agent(party.name()).is_cut(); }

  std::map<std::string, SimulatedAgent> agents_;
  /// By round and survivors.
  std::map<int64_t, std::map<std::vector<int>, std::set<int>>> helpers_;
};

}  // namespace baton::test
