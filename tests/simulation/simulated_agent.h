// An agent's process in the simulation: the real logic and worker, and all that can happen to a device.
#pragma once

#include "baton/agent/core/logic.h"
#include "baton/agent/worker/worker.h"
#include "support/checks.h"

namespace baton::test {

class World;

class SimulatedAgent {
 public:
  SimulatedAgent(World& world, std::string name) : world_(world), name_(std::move(name)) {}

  void start();
  /// Its connection closes, unless it ends `silently`.
  void end(bool silently);
  void freeze(double duration_ms);
  /// The next tensor that it sends the orchestrator has the wrong shape.
  void spoil_next_upload() { spoils_upload_ = true; }
  void break_link(const std::string& peer);
  /// Its tasks take this many times as long from now on.
  void slow_down(double factor) { slowdown_ = factor; }

  void tick();
  void tell(AgentLogic::Event event);
  void receive(const Party& from, Envelope envelope);

  bool is_cut() const;
  /// 0 if it has no link to that device.
  uint64_t link_to(const std::string& peer) const;

 private:
  /// What ends with the process.
  struct Process {
    AgentLogic logic;
    Worker worker;
    double born_ms = 0;
    std::map<std::string, uint64_t> links;
    /// The generation of its last message, and whether it joined that after its start.
    int64_t generation = 0;
    bool came_late = false;
    int64_t tensors_received = 0;
  };

  void strike();
  void dial(int attempt);
  void carry_out(AgentLogic::Effect& effect);
  /// Whether it is one of the weights at the end of a client's turn.
  bool uploads_weights(const TensorValue& tensor) const;
  void send(AgentLogic::Send& send);
  void begin(Job job);
  JobResult execute(Job job, double duration_ms);
  void note_answer(const SumStep& step, const JobResult& result);
  void end_by_chance();

  World& world_;
  std::string name_;
  /// Where it keeps weights, if the scenario has any that stay. It outlives the process.
  std::optional<Scratch> state_;
  std::unique_ptr<Process> process_;
  /// These count its starts and its dials, so that what was meant for an earlier one is dropped.
  int life_ = 0;
  int dial_ = 0;
  double frozen_until_ms_ = 0;
  double cut_until_ms_ = 0;
  double slowdown_ = 1;
  bool spoils_upload_ = false;
};

}  // namespace baton::test
