// The messages with which the orchestrator learns how fast devices and links are, before it places stages.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "baton/engine/graph/graph.h"
#include "baton/engine/optim/optimizer.h"
#include "baton/protocol/messages/connection_messages.h"

namespace baton {

/// The experiment's limits for one device; 0 where it sets none. The device's owner may set lower ones.
struct Resources {
  int threads = 0;
  int64_t memory_bytes = 0;
  std::string backend = "auto";
};

/// Asks an agent to time kernels. Without any, the agent says only how its pace has changed since it last
/// did.
struct Probe {
  /// Each node is timed by itself.
  Graph kernels;
  OptimizerGroups optimizers;
  Resources resources;
  /// The links that a MeasureLinks may then name.
  std::vector<Peer> peers;
};

/// The answer to a Probe.
struct Profile {
  std::string backend;
  int threads = 0;
  /// For each kernel; NaN if it could not be run. Some may be from an earlier run.
  std::vector<double> seconds;
  /// The optimizer's time for one value of a parameter.
  double update_s = 0;
  /// How many times as long as those times the device takes now.
  double pace = 1;
  /// The primitives that its back end does not have.
  Names lacks;
  int64_t free_bytes = 0;
  /// From a GPU that nobody has asked for by name: what the device would have free with its CPU. Otherwise 0.
  int64_t cpu_free_bytes = 0;
};

/// Asks an agent to time its links to these parties, with Pings.
struct MeasureLinks {
  std::vector<Party> parties;
};

/// Any party answers a Ping with a Pong of the same number, in any generation.
struct Ping {
  /// Negative for an agent's routine pings, which only keep its round-trip times up to date.
  int64_t number = 0;
  Tensor payload;
};

struct Pong {
  int64_t number = 0;
  /// On the clock of whoever answers.
  double time_ms = 0;
};

struct LinkSpeed {
  double bytes_per_s = 0;
  /// One way.
  double latency_s = 0;
};

/// The answer to a MeasureLinks. It leaves out the parties that never answered.
struct LinkReport {
  std::map<Party, LinkSpeed> links;
};

}  // namespace baton
