// The messages between the orchestrator and its agents, as plain structs. docs/architecture.md shows their
// order.
#pragma once

#include <map>
#include <string>
#include <variant>
#include <vector>

#include "baton/engine/graph/graph.h"
#include "baton/engine/optim/optimizer.h"

namespace baton {

/// An agent asks to join. The only message that is read from a peer that is not admitted.
struct Hello {
  std::string name;
  std::string secret;
  int64_t pid = 0;
  int port = 0;  ///< where other agents can dial it; 0 if it does not listen
};

struct Welcome {
  int64_t heartbeat_timeout_ms = 0;
};

struct Usage {
  int64_t sent_bytes = 0;
  int64_t received_bytes = 0;
  int64_t relayed_bytes = 0;  ///< the part of sent_bytes that went to other agents through the orchestrator
  int64_t peak_rss_bytes = 0;
};

/// Both ways. The orchestrator's is empty.
struct Heartbeat {
  Usage usage;
};

struct StageProgram {
  int index = 0;
  int in_flight = 1;
  /// One for each shape of step. An Order picks among them.
  std::vector<Graph> graphs;
};

struct Peer {
  std::string name;
  std::string key;
  std::string address;  ///< empty if it cannot be dialled
};

/// One device's share of a generation. A Weight follows for each piece of state that its graphs read.
struct Plan {
  uint64_t seed = 0;
  Optimizer optimizer;
  double clip_norm = 0;
  // The experiment's limits for this device; 0 where it sets none.
  int threads = 0;
  int64_t memory_bytes = 0;
  std::string backend = "auto";
  Names stage_devices;
  std::vector<StageProgram> stages;
  std::vector<Peer> peers;
};

inline std::set<std::string> state_names(const Plan& plan) {
  std::set<std::string> names;
  for (const StageProgram& stage : plan.stages) {
    for (const Graph& graph : stage.graphs) names.merge(state_names(graph));
  }
  return names;
}

/// To an agent after its Plan, and back after Collect.
struct Weight {
  std::string name;
  Tensor value;
};

/// The stages are compiled and have their weights.
struct Ready {
  std::string backend;
  int threads = 0;
  int64_t planned_bytes = 0;
  std::string processor;  ///< as Backend::processor gives it
};

/// One batch to train or evaluate on. Orders are numbered from 0, and the orchestrator sends several ahead.
struct Order {
  int64_t sequence = 0;
  int64_t step = 0;
  int graph = 0;
  bool trains = false;
  double rate = 0;
};

/// An input of a stage: data, an activation or an external error.
struct TensorValue {
  int64_t sequence = 0;
  int stage = 0;
  int micro_batch = kOncePerStep;
  std::string name;
  Tensor value;
};

/// From each stage to all other agents at the end of a training step. All then clip, or skip the step, alike.
struct Norms {
  int64_t sequence = 0;
  int stage = 0;
  SquaredNorms squared;
};

struct OrderDone {
  int64_t sequence = 0;
  std::map<std::string, double> metrics;
  double gradient_norm = 0;  ///< before clipping; the step was skipped if it is not finite
};

/// Asks for the weights that the agent has trained.
struct Collect {};

/// Follows the last of them.
struct Collected {
  Usage usage;
};

/// A direct link to another agent broke, so messages may be missing.
struct LinkLost {
  std::string peer;
};

/// From an agent: it cannot go on. To an agent: it is refused, or the run has failed.
struct Failure {
  Code code = Code::internal;
  std::string message;
};

/// The run is over and the agent may leave.
struct Stop {};

using Message = std::variant<Hello, Welcome, Heartbeat, Plan, Weight, Ready, Order, TensorValue, Norms,
                             OrderDone, Collect, Collected, LinkLost, Failure, Stop>;

/// The run and the generation make a stale message harmless.
struct Envelope {
  uint64_t run = 0;
  int64_t generation = 0;
  Message message;
};

/// Heartbeats go out several times within the timeout, and often enough to notice a closed connection soon.
constexpr double heartbeat_interval_ms(int64_t timeout_ms) {
  constexpr double kLongest = 200;
  const double fifth = static_cast<double>(timeout_ms) / 5;
  return fifth < kLongest ? fifth : kLongest;
}

}  // namespace baton
