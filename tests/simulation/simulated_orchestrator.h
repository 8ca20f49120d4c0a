// The orchestrator's process in the simulation: the real coordinator, with slow work that takes simulated
// time and may fail, and a disk that tears and forgets.
#pragma once

#include "baton/orchestrator/checkpoints/store.h"
#include "baton/orchestrator/coordinator/coordinator.h"
#include "baton/orchestrator/run/slow_work.h"
#include "simulation/promises.h"

namespace baton::test {

class World;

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

class SimulatedOrchestrator {
 public:
  explicit SimulatedOrchestrator(World& world);

  /// From the newest checkpoint on its disk.
  void start();
  /// For a run that only serves to learn what follows from this checkpoint.
  void start_unchecked(const Checkpoint& start);
  void crash();
  bool is_running() const { return process_ != nullptr; }
  bool has_finished() const { return has_finished_; }
  const std::optional<Checkpoint>& first_checkpoint() const { return first_checkpoint_; }

  void tell(Event event);
  void receive(const std::string& key, Envelope envelope);

  /// By work::activity_of: slow work that waits until it is taken out of here, and work that fails.
  std::set<std::string> held;
  std::set<std::string> failing;

 private:
  /// What ends with the process.
  struct Process {
    Coordinator coordinator;
    CheckpointStore store;
    double born_ms = 0;
    Checkpoint start;
    /// One for each reading of the experiment. A request is for the one that was the last when it was made.
    std::deque<SlowWork> slow_work;
    std::set<std::string> admitted;
    /// As in the real shell, each thread takes its requests in their order.
    std::map<std::string, std::deque<std::pair<work::Request, SlowWork*>>> threads;
    /// The admitted agents that have had their last words.
    std::set<std::string> told;
    /// A failure that must end the run.
    bool is_doomed = false;
    std::string_view state;
    /// For the planted bug.
    int64_t blocks_of_generation = 0;
  };

  void launch(const Checkpoint& start);
  void carry_out(Effect& effect);
  void send(effect::Send& send);
  void take(const Outcome& outcome);
  void begin_next(const std::string& thread);
  void finish_next(const std::string& thread);
  work::Result execute(work::Task& task, SlowWork* slow_work);
  work::Result prepare(const work::Prepare& task);
  work::Result write(const Checkpoint& checkpoint);

  World& world_;
  std::optional<Promises> promises_;
  ShakyDisk disk_;
  Bindings bindings_;
  DrawRecord draws_;
  /// What its folder has of the owners: of those with which the run began, and of all so far.
  std::optional<Descriptions> first_described_;
  Descriptions described_;
  std::unique_ptr<Process> process_;
  int life_ = 0;
  bool has_finished_ = false;
  std::optional<Checkpoint> first_checkpoint_;
};

}  // namespace baton::test
