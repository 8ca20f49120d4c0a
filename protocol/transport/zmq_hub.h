// The Hub on ZeroMQ, and on a further Reception if it is given one. Each agent dials it twice, once for
// control and once for chunks, so that a heartbeat never waits behind a tensor. It also passes sealed frames
// between admitted agents.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "baton/protocol/transport/link.h"
#include "baton/protocol/transport/sockets.h"
#include "baton/protocol/transport/transport.h"

namespace baton {

class ZmqHub final : public Hub {
 public:
  /// The state that agents send goes to the spool.
  ZmqHub(KeyPair keys, const Address& address, Spool spool = {})
      : network_(std::move(keys)), listener_(network_, address), spool_(std::move(spool)) {}

  const Address& address() const override { return listener_.address(); }
  const std::string& key() const { return network_.keys().public_key; }
  int64_t dropped_frames() const override { return dropped_frames_; }
  /// `descriptor` is readable when that has something to receive.
  void listen_too(std::unique_ptr<Reception> reception, int descriptor);

  std::vector<HubEvent> poll(const std::vector<int>& descriptors, double timeout_ms) override;
  void admit(const std::string& key) override;
  void refuse(const std::string& key, const Envelope& envelope) override;
  void dismiss(const std::string& key) override { members_.erase(key); }
  void send(const std::string& key, const Envelope& envelope) override;

 private:
  struct Route {
    /// Null for no route.
    Reception* reception = nullptr;
    std::string name;

    bool operator==(const Route&) const = default;
    bool send(std::string bytes) const { return reception->send(name, std::move(bytes)); }
  };
  struct Member {
    Route control_route;
    Route bulk_route;
    Link link;
  };

  /// A connection on which a stranger has said Hello.
  struct Caller {
    Route route;
    Distance distance = Distance::remote;
  };

  void take_all(Reception& reception);
  void take(const Route& route, Reception::Arrival& arrival);
  void take_from_stranger(const Route& route, const Reception::Arrival& arrival, const Frame& frame);
  void close(const std::string& key);
  void flush(const std::string& key);
  void transmit(const std::string& key, Frame frame);

  Network network_;
  Listener listener_;
  std::unique_ptr<Reception> other_;
  int others_descriptor_ = -1;
  Spool spool_;
  /// The admitted agents, by key.
  std::map<std::string, Member> members_;
  /// By key, from the last poll.
  std::map<std::string, Caller> callers_;
  std::vector<HubEvent> events_;
  int64_t dropped_frames_ = 0;
};

}  // namespace baton
