// ZeroMQ sockets, always under CURVE. None of them ever blocks, and all of a Network's belong to one thread.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "baton/protocol/transport/channel.h"

namespace zmq {
class context_t;
class socket_t;
}  // namespace zmq

namespace baton {

class ConnectionLimit;

/// A ZeroMQ context with its authentication handler. Any key may connect; the handler's job is to vouch for
/// which key it was, so that the layers above can decide. It must outlive its sockets.
class Network {
 public:
  explicit Network(KeyPair keys);
  ~Network();

  const KeyPair& keys() const { return keys_; }
  /// Sleeps until a socket or one of `descriptors` has something to read, or until the time is up.
  void wait(const std::vector<int>& descriptors, double timeout_ms);
  /// Whether the host has only IPv6 addresses. The first call for a name may wait for the resolver.
  bool needs_ipv6(const Address& address);

 private:
  friend class Socket;
  friend class Listener;
  friend class Dialer;

  void answer_handshakes();

  KeyPair keys_;
  std::unique_ptr<zmq::context_t> context_;
  std::unique_ptr<zmq::socket_t> handler_;
  std::vector<zmq::socket_t*> sockets_;
  /// For each host that has been resolved, whether it has only IPv6 addresses.
  std::map<std::string, bool> ipv6_only_;
};

/// A socket that its Network waits on.
class Socket {
 public:
  Socket(Network& network, int type);
  ~Socket();
  Socket(const Socket&) = delete;
  Socket& operator=(const Socket&) = delete;

  zmq::socket_t* operator->() const { return socket_.get(); }
  zmq::socket_t& operator*() const { return *socket_; }

 private:
  Network& network_;
  std::unique_ptr<zmq::socket_t> socket_;
};

/// It keeps only so many connections that have not passed the handshake.
class Listener final : public Reception {
 public:
  Listener(Network& network, const Address& address);
  ~Listener() override;

  const Address& address() const override { return address_; }
  std::optional<Arrival> receive() override;
  bool send(const std::string& route, std::string bytes) override;

 private:
  Socket socket_;
  Address address_;
  std::unique_ptr<ConnectionLimit> limit_;
};

class Dialer final : public Channel {
 public:
  Dialer(Network& network, const Address& address, const std::string& listener_key);
  ~Dialer() override;

  std::optional<Change> next_change() override;
  std::optional<std::string> receive() override;
  void send(std::string bytes) override;

 private:
  void start_probe();
  bool probe_got_an_answer();

  Network& network_;
  Address address_;
  Socket socket_;
  Socket monitor_;
  /// A plain TCP connection that finds out whether anything answers behind a failed handshake.
  std::optional<Socket> probe_;
  double handshake_start_ms_ = 0;
  bool connected_ = false;
};

}  // namespace baton
