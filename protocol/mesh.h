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
#include "baton/protocol/shaper.h"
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
  /// A chunk has come from the orchestrator: a sign of life even while a large message is incomplete.
  struct Activity {};
  using Event = std::variant<Delivery, Connected, Rejected, Broken, Activity>;

  /// Listens on loopback if the orchestrator is there, and otherwise on every interface.
  Mesh(KeyPair keys, Address orchestrator, std::string orchestrator_key, bool listen);

  /// 0 if it does not listen.
  int port() const { return listener_ ? listener_->address().port : 0; }
  Usage usage() const;

  /// Once admitted: opens the connection for chunks.
  void open_bulk();
  /// Drops every link with all that is queued on it, and dials the orchestrator afresh.
  void redial();
  /// Replaces the links to other agents. Frames of another `stream` are ignored from now on.
  void connect(const std::vector<Peer>& peers, uint64_t stream);
  /// For the link to the orchestrator, both ways. Each end of a link between agents slows what it sends.
  void emulate(const Emulation& uplink) { emulation_ = uplink; }
  void send(const std::string& to, const Envelope& envelope);
  std::vector<Event> poll(const std::vector<int>& descriptors, double timeout_ms);

 private:
  struct Neighbour {
    std::string key;
    Seal seal;
    Emulation emulation;
    Link link;
    std::unique_ptr<Dialer> dialer;
    bool dialled = false;
  };

  void poll_orchestrator(Dialer& dialer);
  void poll_neighbour(const std::string& name, Neighbour& neighbour);
  void poll_listener();
  void take(const std::string& from, std::string_view bytes);
  void accept(const std::string& from, Frame frame);
  void flush(const std::string& to);
  void emit(const std::string& to, const Frame& frame);
  Link& link_to(const std::string& party) {
    return party == kOrchestrator ? uplink_ : neighbours_.at(party).link;
  }
  void transmit(const std::string& to, Neighbour& neighbour, std::string bytes);
  const std::string* name_of(const std::string& key) const;

  Network network_;
  Address orchestrator_;
  std::string orchestrator_key_;
  std::unique_ptr<Listener> listener_;
  std::unique_ptr<Dialer> control_;
  std::unique_ptr<Dialer> bulk_;
  Link uplink_;
  Emulation emulation_;
  Shaper shaper_;
  std::map<std::string, Neighbour> neighbours_;
  struct Route {
    std::string route;
    uint64_t stream = 0;
  };
  /// By key: the connections that others made to our listener, perhaps before our plan named them.
  std::map<std::string, Route> routes_;
  uint64_t stream_ = 0;
  std::vector<Event> events_;
  Usage usage_;
  int rejections_ = 0;
};

}  // namespace baton
