#include "baton/protocol/transport/sockets.h"

#include <cmath>

#include "baton/engine/base/error.h"
#include "baton/engine/platform/interruption.h"
#include "baton/engine/platform/system.h"
#include "baton/protocol/transport/connection_limit.h"
#include "baton/protocol/transport/socket_events.h"
#include "baton/protocol/wire/frames.h"

namespace baton {
namespace {

// Long enough for last words to leave, and short enough that a dead peer does not hold up an exit.
constexpr int kLingerMs = 300;

/// Returns false if the socket cannot take the part now, or its route has closed.
bool send_part(zmq::socket_t& socket, zmq::message_t part, int flags = 0) {
  return again_if_interrupted(
             [&] { return zmq_msg_send(part.handle(), socket.handle(), flags | ZMQ_DONTWAIT); }) >= 0;
}

/// These two throw a zmq::error_t.
void bind_to(zmq::socket_t& socket, const std::string& endpoint) {
  if (again_if_interrupted([&] { return zmq_bind(socket.handle(), endpoint.c_str()); }) < 0)
    throw zmq::error_t();
}

void connect_to(zmq::socket_t& socket, const std::string& endpoint) {
  if (again_if_interrupted([&] { return zmq_connect(socket.handle(), endpoint.c_str()); }) < 0)
    throw zmq::error_t();
}

/// Hands the string to ZeroMQ without copying it.
zmq::message_t to_message(std::string bytes) {
  auto* owned = new std::string(std::move(bytes));
  return {owned->data(), owned->size(), [](void*, void* hint) { delete static_cast<std::string*>(hint); },
          owned};
}

void configure(zmq::socket_t& socket, const KeyPair& keys, bool uses_ipv6) {
  constexpr int kQueuedFrames = 256;
  socket.set(zmq::sockopt::curve_secretkey, keys.secret_key);
  socket.set(zmq::sockopt::maxmsgsize, kMaxFrameBytes);
  socket.set(zmq::sockopt::rcvhwm, kQueuedFrames);
  // Credits bound what we queue, and a full queue would drop frames or block.
  socket.set(zmq::sockopt::sndhwm, 0);
  socket.set(zmq::sockopt::ipv6, uses_ipv6);
  // The bulk connection, and one between agents, can be silent for long. Keepalive probes stop a NAT or a
  // firewall from forgetting it, and after two minutes without an answer free the descriptor of a peer that
  // has vanished.
  socket.set(zmq::sockopt::tcp_keepalive, 1);
  socket.set(zmq::sockopt::tcp_keepalive_idle, 30);
  socket.set(zmq::sockopt::tcp_keepalive_intvl, 10);
  socket.set(zmq::sockopt::tcp_keepalive_cnt, 9);
}

}  // namespace

Network::Network(KeyPair keys)
    : keys_(std::move(keys)),
      context_(std::make_unique<zmq::context_t>()),
      handler_(std::make_unique<zmq::socket_t>(*context_, ZMQ_REP)) {
  if (zmq_has("curve") == 0)
    throw error(Code::unsupported, "this libzmq was built without CURVE, which every link needs");
  handler_->set(zmq::sockopt::linger, 0);
  bind_to(*handler_, "inproc://zeromq.zap.01");
  sockets_.push_back(handler_.get());
}

Network::~Network() = default;

void Network::wait(const std::vector<int>& descriptors, double timeout_ms) {
  std::vector<zmq_pollitem_t> items;
  items.reserve(sockets_.size() + descriptors.size());
  for (zmq::socket_t* socket : sockets_) items.push_back({.socket = socket->handle(), .events = ZMQ_POLLIN});
  for (const int descriptor : descriptors) items.push_back({.fd = descriptor, .events = ZMQ_POLLIN});
  // A signal makes it return early with an error, which is as good as a wake-up.
  zmq_poll(items.data(), static_cast<int>(items.size()), std::lround(std::ceil(timeout_ms)));
  if (items[0].revents != 0) answer_handshakes();
}

// A ZAP request has seven parts: version, id, domain, address, routing id, mechanism and the client's key.
void Network::answer_handshakes() {
  constexpr size_t kParts = 7;
  while (true) {
    const std::vector<zmq::message_t> request = receive_parts(*handler_, kParts);
    if (request.empty()) return;
    const bool is_curve =
        request.size() == kParts && request[5].to_string_view() == "CURVE" && request[6].size() == 32;
    std::array<char, 41> key{};
    if (is_curve) zmq_z85_encode(key.data(), request[6].data<std::uint8_t>(), request[6].size());
    // The reply has a version, the request's id, a status and its text, the user's id, and metadata.
    const std::array<std::string_view, 5> reply = {"1.0", request.at(1).to_string_view(),
                                                   is_curve ? "200" : "400", "", key.data()};
    for (const std::string_view part : reply) send_part(*handler_, {part.data(), part.size()}, ZMQ_SNDMORE);
    send_part(*handler_, {});
  }
}

// With IPv6 on, ZeroMQ dials only a name's IPv6 address, although the listener may be on IPv4 alone.
// Resolving can take seconds, so its result is kept.
bool Network::needs_ipv6(const Address& address) {
  if (address.is_ipv6()) return true;
  if (!ipv6_only_.contains(address.host)) {
    try {
      const bool is_ipv6 = address.resolved().is_ipv6();
      ipv6_only_[address.host] = is_ipv6;
    } catch (const Error&) {
      // ZeroMQ goes on trying the name, and the next dialer asks again.
      return false;
    }
  }
  return ipv6_only_.at(address.host);
}

Socket::Socket(Network& network, int type)
    : network_(network), socket_(std::make_unique<zmq::socket_t>(*network.context_, type)) {
  socket_->set(zmq::sockopt::linger, kLingerMs);
  network_.sockets_.push_back(socket_.get());
}

Socket::~Socket() { std::erase(network_.sockets_, socket_.get()); }

Listener::Listener(Network& network, const Address& address)
    : socket_(network, ZMQ_ROUTER), address_(address.resolved()) {
  socket_->set(zmq::sockopt::curve_server, true);
  socket_->set(zmq::sockopt::zap_domain, "baton");
  socket_->set(zmq::sockopt::router_mandatory, true);
  configure(*socket_, network.keys(), address_.is_ipv6());
  try {
    bind_to(*socket_, "tcp://" + address_.text());
  } catch (const zmq::error_t& failure) {
    throw error(Code::address, "cannot listen on {}: {}", address.text(), failure.what())
        .hint("choose another address, or port 0 for any free port");
  }
  const std::string endpoint = socket_->get(zmq::sockopt::last_endpoint);
  address_.port = std::stoi(endpoint.substr(endpoint.rfind(':') + 1));
  limit_ = std::make_unique<ConnectionLimit>(*network.context_, *socket_, address_.port);
}

Listener::~Listener() = default;

std::optional<Listener::Arrival> Listener::receive() {
  auto parts = receive_parts(*socket_, 3);
  if (parts.size() < 2) return std::nullopt;
  const auto property = [&](const char* name) {
    const char* value = zmq_msg_gets(parts[1].handle(), name);
    return std::string(value == nullptr ? "" : value);
  };
  Arrival arrival{
      .route = parts[0].to_string(), .key = property("User-Id"), .host = property("Peer-Address")};
  // Our messages have one part. Any other is passed on empty, which no decoder accepts.
  if (parts.size() == 2) arrival.bytes = parts[1].to_string();
  limit_->note_proven(zmq_msg_get(parts[1].handle(), ZMQ_SRCFD), arrival.route);
  return arrival;
}

bool Listener::send(const std::string& route, std::string bytes) {
  return send_part(*socket_, {route.data(), route.size()}, ZMQ_SNDMORE) &&
         send_part(*socket_, to_message(std::move(bytes)));
}

Dialer::Dialer(Network& network, const Address& address, const std::string& listener_key)
    : network_(network), address_(address), socket_(network, ZMQ_DEALER), monitor_(network, ZMQ_PAIR) {
  start_events(*socket_,
               ZMQ_EVENT_CONNECTED | ZMQ_EVENT_HANDSHAKE_SUCCEEDED | ZMQ_EVENT_HANDSHAKE_FAILED_NO_DETAIL |
                   ZMQ_EVENT_HANDSHAKE_FAILED_PROTOCOL | ZMQ_EVENT_HANDSHAKE_FAILED_AUTH |
                   ZMQ_EVENT_DISCONNECTED,
               *monitor_);
  try {
    socket_->set(zmq::sockopt::curve_serverkey, listener_key);
    socket_->set(zmq::sockopt::curve_publickey, network.keys().public_key);
    socket_->set(zmq::sockopt::reconnect_ivl, 50);
    socket_->set(zmq::sockopt::reconnect_ivl_max, 1000);
    configure(*socket_, network.keys(), network.needs_ipv6(address));
    connect_to(*socket_, "tcp://" + address.text());
  } catch (const zmq::error_t& failure) {
    throw error(Code::address, "cannot dial {}: {}", address.text(), failure.what());
  }
}

Dialer::~Dialer() {
  stop_events(*socket_);
  const int no_wait = 0;
  if (!connected_) zmq_setsockopt(socket_->handle(), ZMQ_LINGER, &no_wait, sizeof(no_wait));
}

std::optional<Dialer::Change> Dialer::next_change() {
  // A listener with another key closes at once. One that is merely busy lets the handshake time out.
  constexpr double kSlowestRefusalMs = 10'000;
  if (probe_ && probe_got_an_answer()) {
    probe_.reset();
    return Change::rejected;
  }
  while (const std::optional<SocketEvent> event = next_event(*monitor_)) {
    if (event->kind == ZMQ_EVENT_CONNECTED) {
      handshake_start_ms_ = monotonic_ms();
    } else if (event->kind == ZMQ_EVENT_HANDSHAKE_SUCCEEDED) {
      connected_ = true;
      probe_.reset();
      return Change::connected;
    } else if (connected_) {
      connected_ = false;
      return Change::broken;
    } else if (event->kind == ZMQ_EVENT_HANDSHAKE_FAILED_NO_DETAIL) {
      if (monotonic_ms() < handshake_start_ms_ + kSlowestRefusalMs) start_probe();
    } else if (event->kind != ZMQ_EVENT_DISCONNECTED) {
      return Change::rejected;
    }
  }
  return std::nullopt;
}

// A listener with another key closes the connection without a reason, and so does a tunnel whose far end is
// down. ZeroMQ reports both alike. But only the listener sends something first, which a plain connection can
// see.
void Dialer::start_probe() {
  try {
    Socket& probe = probe_.emplace(network_, ZMQ_STREAM);
    probe->set(zmq::sockopt::linger, 0);
    probe->set(zmq::sockopt::reconnect_ivl, -1);
    probe->set(zmq::sockopt::ipv6, network_.needs_ipv6(address_));
    connect_to(*probe, "tcp://" + address_.text());
  } catch (const zmq::error_t&) {
    // Without a probe the failure counts as passing, and the next one is probed again.
    probe_.reset();
  }
}

bool Dialer::probe_got_an_answer() {
  // How ZeroMQ's greeting begins. A server that speaks only when spoken to, as for HTTP, answers this.
  constexpr std::string_view kSignature("\xff\0\0\0\0\0\0\0\x01\x7f", 10);
  zmq::socket_t& probe = **probe_;
  while (true) {
    // Each message is a route and some bytes. No bytes mean that the connection has opened or closed.
    std::vector<zmq::message_t> parts = receive_parts(probe, 2);
    if (parts.size() < 2) return false;
    if (!parts[1].empty()) return true;
    if (send_part(probe, std::move(parts[0]), ZMQ_SNDMORE))
      send_part(probe, {kSignature.data(), kSignature.size()});
  }
}

std::optional<std::string> Dialer::receive() {
  const auto parts = receive_parts(*socket_, 2);
  if (parts.empty()) return std::nullopt;
  return parts.size() == 1 ? parts[0].to_string() : "";
}

void Dialer::send(std::string bytes) { send_part(*socket_, to_message(std::move(bytes))); }

}  // namespace baton
