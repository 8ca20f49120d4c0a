// An agent's end of all its links: to the orchestrator, and to the other agents of its plan.
//
// Every agent dials every peer that listens, and a connection made by either serves both ways. Until there is
// one, frames go sealed through the orchestrator, so no time is spent waiting to learn whether a peer can be
// reached.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "baton/protocol/link.h"
#include "baton/protocol/sockets.h"

namespace baton {

/// Stands for the orchestrator where a device's name is expected. No device can have it.
inline constexpr const char* kOrchestrator = "";

class Mesh {
 public:
  struct Delivery {
    std::string from;
    Envelope envelope;
  };
  /// The handshake with the orchestrator succeeded.
  struct Connected {};
  /// Whoever listens at the orchestrator's address cannot be the one that the token names.
  struct Rejected {
    Error reason;
  };
  struct Broken {
    std::string peer;
  };
  using Event = std::variant<Delivery, Connected, Rejected, Broken>;

  /// Listens on loopback if the orchestrator is there, and otherwise on every interface.
  Mesh(KeyPair keys, Address orchestrator, std::string orchestrator_key, bool listen);

  /// 0 if it does not listen.
  int port() const { return listener_ ? listener_->address().port : 0; }
  Usage usage() const;

  /// Once admitted: opens the connection for chunks.
  void open_bulk();
  void connect(const std::vector<Peer>& peers);
  void send(const std::string& to, const Envelope& envelope);
  std::vector<Event> poll(const std::vector<int>& descriptors, double timeout_ms);

 private:
  struct Neighbour {
    std::string key;
    Seal seal;
    Link link;
    std::unique_ptr<Dialer> dialer;
    bool dialled = false;
  };

  void poll_orchestrator(Dialer& dialer);
  void poll_neighbour(const std::string& name, Neighbour& neighbour);
  void poll_listener();
  void take(const std::string& from, std::string_view bytes);
  void flush(const std::string& to);
  void transmit(const std::string& to, Neighbour& neighbour, std::string bytes);
  const std::string* name_of(const std::string& key) const;

  Network network_;
  Address orchestrator_;
  std::string orchestrator_key_;
  std::unique_ptr<Listener> listener_;
  Dialer control_;
  std::unique_ptr<Dialer> bulk_;
  Link uplink_;
  std::map<std::string, Neighbour> neighbours_;
  /// By key: the connections that others made to our listener, perhaps before our plan named them.
  std::map<std::string, std::string> routes_;
  std::vector<Event> events_;
  Usage usage_;
  int rejections_ = 0;
};

}  // namespace baton
