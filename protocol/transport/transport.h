// How envelopes travel between the orchestrator and its agents. The cores know only these interfaces and
// their events, so anything that delivers envelopes can stand behind them: ZeroMQ, or a simulated network.
//
// No call blocks, except poll(), which waits for at most its timeout. An object may be made on one thread and
// then handed to another, but only one thread may use it. Sending and polling read and write the weights that
// are on this machine's disk, a chunk at a time, and throw if that fails.
#pragma once

#include <string>
#include <variant>
#include <vector>

#include "baton/protocol/messages/messages.h"
#include "baton/protocol/transport/address.h"

namespace baton {

/// An envelope has come from the agent that holds `key`.
struct AgentMessage {
  std::string key;
  std::string host;
  Envelope envelope;
};

/// The connection of an admitted agent has closed.
struct AgentClosed {
  std::string key;
};

/// Part of a large message has come from an admitted agent, which is a sign of life.
struct AgentActive {
  std::string key;
};

using HubEvent = std::variant<AgentMessage, AgentClosed, AgentActive>;

/// The orchestrator's end of all links. Agents are known by their public keys, which the transport has
/// proved.
class Hub {
 public:
  virtual ~Hub() = default;

  /// Where it listens, with the port that was picked.
  virtual const Address& address() const = 0;
  /// How many frames were malformed, or came from strangers and were no Hello.
  virtual int64_t dropped_frames() const = 0;

  /// Waits until something has happened, one of `descriptors` is readable, or the time is up. From a key that
  /// is not admitted, only a Hello is delivered.
  virtual std::vector<HubEvent> poll(const std::vector<int>& descriptors, double timeout_ms) = 0;
  /// Admits the connection on which `key` said Hello in the last poll, in place of any earlier one.
  virtual void admit(const std::string& key) = 0;
  /// Answers such a Hello without admitting it.
  virtual void refuse(const std::string& key, const Envelope& envelope) = 0;
  /// Makes a key a stranger again. Small messages that were sent before still go out; queued tensors do not.
  virtual void dismiss(const std::string& key) = 0;
  /// Does nothing for a key that is not admitted.
  virtual void send(const std::string& key, const Envelope& envelope) = 0;
};

/// An envelope has come to an agent.
struct MeshMessage {
  Party from;
  Envelope envelope;
};

/// The handshake with the orchestrator has succeeded.
struct MeshConnected {};

/// Whoever listens at the orchestrator's address cannot be the one that the token names.
struct MeshRejected {
  Error reason;
};

/// A connection has broken, so messages may be missing.
struct MeshBroken {
  Party party;
  /// For a device: the Peer::link that broke.
  uint64_t link = 0;
};

/// Part of a large message has come from the orchestrator, which is a sign of life.
struct MeshActive {};

using MeshEvent = std::variant<MeshMessage, MeshConnected, MeshRejected, MeshBroken, MeshActive>;

/// An agent's end of all its links: to the orchestrator, and to the other agents of its plan.
class Mesh {
 public:
  virtual ~Mesh() = default;

  /// Where other agents can dial this one; 0 if it does not listen.
  virtual int port() const = 0;
  /// The traffic so far, and the memory of the process.
  virtual Usage usage() const = 0;

  /// Once the agent is admitted: opens a second connection, so that heartbeats never wait behind tensors.
  virtual void open_bulk() = 0;
  /// Drops every link with all that is queued on it, and dials the orchestrator afresh.
  virtual void redial() = 0;
  /// Replaces all links to other agents. From now on, only frames of this run and each peer's link count.
  virtual void connect(const std::vector<Peer>& peers, uint64_t run) = 0;
  /// The same for one peer. The other links stay as they are.
  virtual void connect_peer(const Peer& peer, uint64_t run) = 0;
  /// Slows the link to the orchestrator, both ways. Each end of a link between agents slows what it sends.
  virtual void emulate(const Emulation& uplink) = 0;

  /// Does nothing for a device that is no peer.
  virtual void send(const Party& to, const Envelope& envelope) = 0;
  /// Waits until something has happened, one of `descriptors` is readable, or the time is up.
  virtual std::vector<MeshEvent> poll(const std::vector<int>& descriptors, double timeout_ms) = 0;
};

}  // namespace baton
