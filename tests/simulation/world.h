// The real coordinator, agent logic, engine and checkpoint store, under a simulated clock, network and disk.
// All that happens follows from the seed.
#pragma once

#include <deque>
#include <queue>
#include <random>
#include "baton/agent/logic.h"
#include "baton/agent/worker.h"
#include "baton/orchestrator/checkpoints/store.h"
#include "baton/orchestrator/coordinator/coordinator.h"

namespace baton::test {

/// What an undisturbed run gives.
struct Truth {
  std::map<int64_t, double> losses;
  std::map<int64_t, TensorMap> checkpoints;
  TensorMap weights;
};

/// Removals are not durable, a write can fail, and a crash in mid-write can leave a torn file under its name.
class ShakyDisk final : public Disk {
 public:
  Names list() override { return keys_of(files); }
  Safetensors read(const std::string& name) override { return files.at(name); }
  void write(const std::string& name, const Safetensors& content) override;
  void remove(const std::string& name) override { removed.insert(files.extract(name)); }

  enum class Write : uint8_t { works, fails, tears };
  Write next_write = Write::works;
  std::map<std::string, Safetensors> files;
  std::map<std::string, Safetensors> removed;
};

class World {
 public:
  struct Options {
    uint64_t seed = 0;
    /// Faults stop then.
    double calm_ms = 0;
    /// The planted bug: agents take any message as one of their own generation.
    bool unfenced = false;
    bool prints = false;
  };

  /// With an empty `truth`, the world fills it in.
  World(const Program& program, Truth& truth, Options options);

  /// Throws std::runtime_error for a broken promise.
  void run();
  /// How often each event and kind of fault occurred.
  const std::map<std::string, int64_t>& counts() const { return counts_; }

 private:
  struct Agent {
    std::string name;
    std::optional<AgentLogic> logic;
    std::unique_ptr<Worker> worker;
    /// Counts its starts and its dials, so that what was meant for an earlier one is dropped.
    int life = 0;
    int dial = 0;
    double born_ms = 0;
    double frozen_until_ms = 0;
    double cut_until_ms = 0;
    int64_t generation = 0;
    int64_t received = 0;
  };
  struct Action {
    double at_ms;
    uint64_t number;
    std::function<void()> run;
    bool operator<(const Action& other) const {
      return std::pair{at_ms, number} > std::pair{other.at_ms, other.number};
    }
  };

  double below(double limit) { return static_cast<double>(random_() >> 11U) * 0x1p-53 * limit; }
  /// Never true once it is calm.
  bool strikes(const char* fault, double chance);
  void after(double delay_ms, std::function<void()> action) {
    queue_.push({now_ms_ + delay_ms, actions_++, std::move(action)});
  }
  void require(bool promise, const std::string& what) const;
  void tick();

  void transmit(const Party& from, const Party& to, const Envelope& envelope);
  void deliver(const Party& from, const Party& to, Envelope envelope);
  bool is_cut(const Party& party) {
    return !party.is_orchestrator() && now_ms_ < agents_.at(party.name()).cut_until_ms;
  }

  void start_agent(Agent& agent);
  void end_agent(Agent& agent);
  void dial(Agent& agent, int attempt);
  void tell(Agent& agent, AgentLogic::Event event);
  void carry_out(Agent& agent, AgentLogic::Effect& effect);

  void start_orchestrator();
  void end_orchestrator();
  void tell(Coordinator::Event event);
  void carry_out(Coordinator::Effect& effect);
  void write(const Checkpoint& checkpoint);
  void take(const Report& report);

  const Program& program_;
  Truth& truth_;
  bool learns_;
  Options options_;
  std::mt19937_64 random_;
  double hazard_;
  std::priority_queue<Action> queue_;
  uint64_t actions_ = 0;
  double now_ms_ = 0;
  std::map<std::string, int64_t> counts_;

  std::map<std::string, Agent> agents_;
  std::optional<Coordinator> coordinator_;
  std::optional<CheckpointStore> store_;
  int life_ = 0;
  double born_ms_ = 0;
  std::set<std::string> admitted_;
  ShakyDisk disk_;
  Bindings bindings_;
  int64_t logged_step_ = 0;
  int64_t durable_step_ = 0;
  bool finished_ = false;
};

}  // namespace baton::test
