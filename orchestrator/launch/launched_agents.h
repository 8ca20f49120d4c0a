// The agents that Baton starts. None outlives the orchestrator, except that a submitted job waits for
// --resume if the orchestrator crashes.
#pragma once

#include "baton/engine/platform/child_process.h"
#include "baton/orchestrator/coordinator/coordinator.h"
#include "baton/orchestrator/launch/launcher.h"

namespace baton {

class LaunchedAgents {
 public:
  /// Each keeps its log in a folder of its own under the run's "agents".
  explicit LaunchedAgents(Rendezvous run) : run_(std::move(run)) {}
  /// Gives them a moment to leave, then kills the rest.
  ~LaunchedAgents();

  /// It does nothing if the agent runs, or joins by hand.
  void start(const Experiment& experiment, const Device& device);
  /// The agents that have ended since the last call.
  std::vector<Coordinator::Exited> poll();
  /// Signalling an agent that does not run does nothing.
  void inflict(const Experiment& experiment, const Fault& fault);
  /// Ends an agent at once, without a report from poll().
  void discard(const std::string& device) { running_.erase(device); }

 private:
  struct Running {
    Running(Launch how, std::filesystem::path file);
    ~Running();

    void cancel() const;
    std::string last_words() const;

    Launch launch;
    std::filesystem::path log;
    /// Where this start's part of the log begins.
    std::uintmax_t log_start = 0;
    std::optional<ChildProcess> process;
  };

  Rendezvous run_;
  std::map<std::string, Running> running_;
};

}  // namespace baton
