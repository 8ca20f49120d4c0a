// The agents that Baton starts on this machine. None outlives the orchestrator.
#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "baton/engine/platform/child_process.h"
#include "baton/orchestrator/coordinator/coordinator.h"

namespace baton {

class LocalAgents {
 public:
  /// Starts an agent for each of the local devices. Each keeps its key and log in a folder of its own under
  /// `folder`.
  LocalAgents(const Experiment& experiment, std::filesystem::path folder, std::filesystem::path token_file,
              Address orchestrator);
  /// Gives them a moment to leave, then kills the rest.
  ~LocalAgents();

  /// The agents that have ended since the last call.
  std::vector<Coordinator::Exited> poll();
  /// Starting an agent that runs, or signalling one that does not, does nothing.
  void inflict(const Fault& fault);
  /// Ends an agent at once, without a report from poll().
  void discard(const std::string& device) { children_.erase(device); }

 private:
  void start(const Device& device);

  const Experiment& experiment_;
  std::filesystem::path folder_;
  std::filesystem::path token_file_;
  Address orchestrator_;
  std::map<std::string, ChildProcess> children_;
};

}  // namespace baton
