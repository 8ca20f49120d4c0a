// The orchestrator's end of all links. Each agent dials it twice, once for control and once for chunks, so
// that a heartbeat never waits behind a tensor. It also passes sealed frames between admitted agents.
#pragma once

#include <map>
#include <string>
#include <variant>
#include <vector>

#include "baton/protocol/link.h"
#include "baton/protocol/sockets.h"

namespace baton {

class Hub {
 public:
  struct Delivery {
    std::string key;
    std::string host;
    Envelope envelope;
  };
  struct Closed {
    std::string key;
  };
  /// A chunk has come from an admitted key: a sign of life even while a large message is incomplete.
  struct Activity {
    std::string key;
  };
  using Event = std::variant<Delivery, Closed, Activity>;

  Hub(KeyPair keys, const Address& address) : network_(std::move(keys)), listener_(network_, address) {}

  const Address& address() const { return listener_.address(); }
  const std::string& key() const { return network_.keys().public_key; }
  /// Malformed frames, and those from strangers that were no Hello.
  int64_t dropped_frames() const { return dropped_frames_; }

  /// Waits as Network::wait does. From a key that is not admitted, only a Hello is delivered.
  std::vector<Event> poll(const std::vector<int>& descriptors, double timeout_ms);
  /// Admits the connection on which `key` said Hello in the last poll, in place of any earlier one.
  void admit(const std::string& key);
  /// Drops what is queued for a key, and makes it a stranger again.
  void dismiss(const std::string& key) { members_.erase(key); }
  /// Answers such a Hello without admitting it.
  void refuse(const std::string& key, const Envelope& envelope);
  void send(const std::string& key, const Envelope& envelope);

 private:
  struct Member {
    std::string control_route;
    std::string bulk_route;
    Link link;
  };

  void take(const Listener::Arrival& arrival);
  void close(const std::string& key);
  void flush(const std::string& key);
  void transmit(const std::string& key, const Frame& frame);

  Network network_;
  Listener listener_;
  std::map<std::string, Member> members_;
  std::map<std::string, std::string> hello_routes_;
  std::vector<Event> events_;
  int64_t dropped_frames_ = 0;
};

}  // namespace baton
