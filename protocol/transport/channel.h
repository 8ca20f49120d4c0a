// What a mesh or a hub needs of whatever carries its frames. ZeroMQ does, and so do WebSockets. Either way
// the frames are encrypted, and each end has proved its key. No call blocks, except wait().
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "baton/protocol/messages/connection_messages.h"
#include "baton/protocol/transport/keys.h"

namespace baton {

/// The end of a connection that has dialled. It keeps trying, and what it is given before it connects goes
/// out afterwards.
class Channel {
 public:
  enum class Change : unsigned char {
    connected,
    rejected,  ///< something answered, but the handshake failed: it is not the holder of the expected key
    broken,    ///< after `connected`; frames may have been lost
  };

  virtual ~Channel() = default;

  virtual std::optional<Change> next_change() = 0;
  virtual std::optional<std::string> receive() = 0;
  virtual void send(std::string bytes) = 0;
};

/// The other end of all connections to one address.
class Reception {
 public:
  struct Arrival {
    std::string route;  ///< names the connection; it proves nothing
    std::string key;    ///< proved by the handshake
    std::string host;
    std::string bytes;
  };

  virtual ~Reception() = default;

  /// With the port that was picked.
  virtual const Address& address() const = 0;
  virtual std::optional<Arrival> receive() = 0;
  /// False if that connection has closed.
  virtual bool send(const std::string& route, std::string bytes) = 0;
};

/// An agent's way to the others. It must outlive its channels.
class Carrier {
 public:
  virtual ~Carrier() = default;

  virtual const KeyPair& keys() const = 0;
  /// For messages to the user.
  virtual std::string orchestrator_address() const = 0;
  virtual std::unique_ptr<Channel> dial_orchestrator() = 0;
  /// Null if it cannot.
  virtual std::unique_ptr<Channel> dial(const Peer& peer) = 0;
  /// Null if other agents cannot dial this one.
  virtual Reception* reception() const = 0;
  /// Sleeps until a connection or one of `descriptors` has something to read, or until the time is up.
  virtual void wait(const std::vector<int>& descriptors, double timeout_ms) = 0;
};

}  // namespace baton
