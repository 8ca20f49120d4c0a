// What an agent is started with.
#pragma once

#include <optional>
#include "baton/agent/host/power_policy.h"
#include "baton/agent/worker/worker.h"
#include "baton/protocol/web/web_client.h"

namespace baton {

struct AgentOptions {
  /// A token, or @FILE.
  std::string join;
  std::string name;
  /// Overrides the token's address.
  std::optional<Address> orchestrator;
  /// Likewise, and it dials through WebSockets.
  std::optional<WebAddress> web;
  /// Holds the agent's key, its kept shares and its caches. Nothing is written elsewhere.
  std::filesystem::path state;
  DeviceLimits limits;
  PowerPolicy::Rules power;
  /// These stand for the system's, which an app may not be allowed to read.
  Sensors given_sensors;
  bool listen = true;
  bool uses_all_cores = false;
  /// The agent takes one run after another.
  bool is_service = false;
  /// For the program's main: the process ends when its standard input does.
  bool ends_with_input = false;
  /// How long to dial before the first answer; 0 for ever.
  int64_t wait_ms = 0;
  std::optional<Address> metrics;
};

/// From the flags of `baton-agent`, without the program's name. Nothing if they asked for the help or the
/// version, which it has then printed.
std::optional<AgentOptions> read_agent_flags(Names words);

}  // namespace baton
