// The messages that make, keep and end an agent's connections: to the orchestrator, and to other agents.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "baton/engine/base/error.h"
#include "baton/protocol/messages/party.h"

namespace baton {

/// An agent asks to join. This is the only message that is read from a peer that is not admitted.
struct Hello {
  std::string name;
  std::string secret;
  int64_t pid = 0;
  int port = 0;  ///< where other agents can dial it; 0 if it does not listen
  /// Differs for each connection that the agent makes, so that a repeated Hello can be told from a return.
  uint64_t session = 0;
  int64_t memory_bytes = 0;        ///< the most that its owner and its machine allow
  int64_t disk_bytes = INT64_MAX;  ///< what is free in its state folder
};

/// The orchestrator admits the agent.
struct Welcome {
  int64_t heartbeat_timeout_ms = 0;
  uint64_t session = 0;  ///< of the Hello that this answers
  /// How long the agent should go on dialling an orchestrator that is gone.
  int64_t patience_ms = 0;
};

/// Makes a device or its links slower than they are, for experiments.
struct Emulation {
  double slowdown = 1;
  /// Each way on each link; 0 for no limit.
  double bytes_per_s = 0;
  double latency_ms = 0;

  bool operator==(const Emulation&) const = default;
};

/// What an agent has used since it started.
struct Usage {
  int64_t sent_bytes = 0;
  int64_t received_bytes = 0;
  int64_t relayed_bytes = 0;  ///< the part of sent_bytes that went to other agents through the orchestrator
  int64_t peak_rss_bytes = 0;
  int64_t chunks = 0;  ///< received
  int64_t rss_bytes = 0;
  /// How long its engine has worked.
  double computing_s = 0;
  /// The processor time of its messages and sockets.
  double sending_s = 0;
  /// Such as "battery", from 0 to 1, and "temperature", in degrees Celsius, where the system gives them.
  std::map<std::string, double> sensors;
  std::map<Party, double> round_trips_s;
};

/// What a browser shows its owner of the run.
struct Standing {
  /// Those that the device trains.
  std::string layers;
  int64_t step = 0;
  int64_t steps = 0;
  /// Nothing where it is withheld.
  std::optional<double> loss;
};

/// A sign of life, sent both ways. The orchestrator's has only a standing, and that only for a browser.
struct Heartbeat {
  Usage usage;
  /// Rises while the agent's engine gets anything done: with each job, each kernel, and the reading of data.
  /// An agent that is busy while this stands still is stuck.
  int64_t work = 0;
  bool busy = false;
  /// The agent wants to hand its stages over and go.
  bool leaving = false;
  /// It does nothing until its owner has approved of what it was asked.
  bool awaits_owner = false;
  std::optional<Standing> standing;
};

/// Heartbeats go out several times within the timeout, and often enough to notice a closed connection soon.
constexpr double heartbeat_interval_ms(int64_t timeout_ms) {
  constexpr double kLongest = 200;
  const double fifth = static_cast<double>(timeout_ms) / 5;
  return fifth < kLongest ? fifth : kLongest;
}

/// Another agent that this one has a link to.
struct Peer {
  std::string name;
  std::string key;
  std::string address;  ///< empty if it cannot be dialled
  /// Of the link to it.
  Emulation emulation;
  /// The number of this link, the same at both ends. It rises within one start of the orchestrator, so that
  /// frames and reports of an earlier link between the same two agents are told apart.
  uint64_t link = 0;
};

/// Gives an agent that has a plan a fresh link to one peer, in place of any older one, and leaves its other
/// links alone. This is how a client joins a running generation.
struct AddPeer {
  Peer peer;
};

/// The answer to an AddPeer: the agent now sends and receives on that link.
struct PeerAdded {
  std::string peer;
  uint64_t link = 0;
};

/// A direct link to another agent broke, so messages may be missing.
struct LinkLost {
  std::string peer;
  uint64_t link = 0;
};

/// From an agent: it cannot go on. To an agent: it is refused, or the run has failed.
struct Failure {
  Code code = Code::internal;
  std::string message;
  /// From an agent whose GPU is lost: it may not compute on anything else.
  bool is_final = false;
};

/// The agent may leave.
struct Stop {
  std::string why;
};

/// The orchestrator has dropped this connection, and the agent should make a new one.
struct Reconnect {};

}  // namespace baton
