// The agents that Baton starts. None outlives the orchestrator, except that a submitted job waits for
// --resume if the orchestrator crashes.
//
// The loop that sends heartbeats calls this class, so only its destructor waits for a process. All calls must
// come from one thread, which must outlive the agents: the system kills them when that thread ends.
#pragma once

#include <list>
#include <memory>
#include "baton/engine/platform/child_process.h"
#include "baton/orchestrator/experiment/agent_exit.h"
#include "baton/orchestrator/launch/agent_log.h"
#include "baton/orchestrator/launch/launcher.h"

namespace baton {

class LaunchedAgents {
 public:
  /// Each agent keeps its log in a folder of its own under the run's "agents".
  explicit LaunchedAgents(Rendezvous run) : run_(std::move(run)) {}
  /// Gives the agents a moment to leave, then kills the rest and cancels their jobs.
  ~LaunchedAgents();

  /// Queues the device's agent for poll() to launch. Does nothing if it is queued, runs, or joins by hand.
  void start(const Experiment& experiment, const Device& device);
  /// Launches a few of the queued agents, and returns those that have ended for good since the last call.
  /// An ssh that failed for a passing reason is queued again instead. Call it every 20 ms or so.
  std::vector<AgentExit> poll();
  /// Carries out a scripted fault. Signalling an agent that was never started does nothing.
  void inflict(const Experiment& experiment, const Fault& fault);
  /// Ends an agent at once, without a report from poll().
  void discard(const std::string& device);

 private:
  /// The failures of a device's ssh since it last got through.
  struct Retries {
    int count = 0;
    double first_failure_ms = 0;
    double next_attempt_ms = 0;
    /// A host that has once let us in is worth waiting for, for this long.
    bool has_logged_in = false;
    double patience_ms = 0;
  };

  struct Agent {
    Launch launch;
    /// Null while the agent is queued.
    std::unique_ptr<ChildProcess> process;
    std::optional<AgentLog> log;
    double launched_ms = 0;
    /// Whether its ssh still counts against the server's limit on connections that have not logged in.
    bool is_logging_in = false;
    Retries retries;
    bool is_killed = false;
    bool is_frozen = false;
    /// Why it cannot be launched.
    std::optional<Error> failure;
    SourceLocation where;
  };

  /// Work that must be over before the device's agent starts again: a killed process that has yet to end, and
  /// then the command that cancels its job.
  struct Cleanup {
    std::string device;
    std::unique_ptr<ChildProcess> process;
    Names command;
    double deadline_ms = 0;
  };

  std::filesystem::path log_file(const std::string& device) const;
  /// Starts at most `budget` processes, and returns what is left of it.
  int advance_cleanups(int budget);
  void launch_queued(int budget);
  bool may_launch(const std::string& device, const Agent& agent) const;
  void launch(const std::string& device, Agent& agent) const;
  /// Nothing while the agent is queued or runs, or if it has just been queued again.
  static std::optional<AgentExit> final_exit(const std::string& device, Agent& agent);
  static bool schedule_retry(Agent& agent);

  Rendezvous run_;
  std::map<std::string, Agent> agents_;
  std::list<Cleanup> cleanups_;
};

}  // namespace baton
