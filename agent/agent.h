// The agent's shell: it joins sockets, the clock and the engine's thread to the logic.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "baton/agent/worker.h"
#include "baton/protocol/keys.h"

namespace baton {

struct AgentOptions {
  Token token;
  std::string name;
  /// Overrides the token's address.
  std::optional<Address> orchestrator;
  /// Holds the agent's key. Nothing is written elsewhere.
  std::filesystem::path state;
  DeviceLimits limits;
  bool listen = true;
  std::optional<Address> metrics;
};

/// Takes part in one run, reports on standard error, and returns the exit status. Throws if it cannot start.
int run_agent(const AgentOptions& options);

}  // namespace baton
