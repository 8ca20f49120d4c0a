#include "baton/protocol/sockets.h"

#include <atomic>
#include <cmath>
#include <cstring>
#include <zmq.hpp>

#include "baton/engine/base/error.h"
#include "baton/protocol/frames.h"

namespace baton {
namespace {

// Long enough for last words to leave, and short enough that a dead peer does not hold up an exit.
constexpr int kLingerMs = 300;

/// The parts of the next message, or none if nothing waits. Parts past `most` are read and dropped.
std::vector<zmq::message_t> receive_parts(zmq::socket_t& socket, size_t most) {
  std::vector<zmq::message_t> parts;
  for (bool more = true; more;) {
    zmq::message_t part;
    if (!socket.recv(part, zmq::recv_flags::dontwait)) break;
    more = part.more();
    if (parts.size() < most) parts.push_back(std::move(part));
  }
  return parts;
}

/// Hands the string to ZeroMQ without copying it.
zmq::message_t to_message(std::string bytes) {
  auto* owned = new std::string(std::move(bytes));
  return {owned->data(), owned->size(), [](void*, void* hint) { delete static_cast<std::string*>(hint); },
          owned};
}

void secure(zmq::socket_t& socket, const KeyPair& keys, const Address& address) {
  constexpr int kQueuedFrames = 256;
  socket.set(zmq::sockopt::curve_secretkey, keys.secret_key);
  socket.set(zmq::sockopt::maxmsgsize, kMaxFrameBytes);
  socket.set(zmq::sockopt::rcvhwm, kQueuedFrames);
  // Credits bound what we queue, and a full queue would drop frames or block.
  socket.set(zmq::sockopt::sndhwm, 0);
  socket.set(zmq::sockopt::ipv6, address.host.find(':') != std::string::npos);
}

}  // namespace

Network::Network(KeyPair keys)
    : keys_(std::move(keys)),
      context_(std::make_unique<zmq::context_t>()),
      handler_(std::make_unique<zmq::socket_t>(*context_, ZMQ_REP)) {
  if (zmq_has("curve") == 0)
    throw error(Code::unsupported, "this libzmq was built without CURVE, which every link needs");
  handler_->set(zmq::sockopt::linger, 0);
  handler_->bind("inproc://zeromq.zap.01");
  sockets_.push_back(handler_.get());
}

Network::~Network() = default;

void Network::wait(const std::vector<int>& descriptors, double timeout_ms) {
  std::vector<zmq_pollitem_t> items;
  items.reserve(sockets_.size() + descriptors.size());
  for (zmq::socket_t* socket : sockets_) items.push_back({socket->handle(), 0, ZMQ_POLLIN, 0});
  for (const int descriptor : descriptors) items.push_back({nullptr, descriptor, ZMQ_POLLIN, 0});
  // A signal makes it return early with an error, which is as good as a wake-up.
  zmq_poll(items.data(), static_cast<int>(items.size()), std::lround(std::ceil(timeout_ms)));
  if (items[0].revents != 0) answer_handshakes();
}

// A ZAP request has seven parts: version, id, domain, address, routing id, mechanism and the client's key.
void Network::answer_handshakes() {
  constexpr size_t kParts = 7;
  for (auto request = receive_parts(*handler_, kParts); !request.empty();
       request = receive_parts(*handler_, kParts)) {
    const bool curve =
        request.size() == kParts && request[5].to_string_view() == "CURVE" && request[6].size() == 32;
    std::array<char, 41> key{};
    if (curve) zmq_z85_encode(key.data(), request[6].data<std::uint8_t>(), request[6].size());
    for (const std::string_view part :
         {std::string_view("1.0"), request.at(1).to_string_view(), std::string_view(curve ? "200" : "400"),
          std::string_view(), std::string_view(key.data())}) {
      handler_->send(zmq::buffer(part), zmq::send_flags::sndmore);
    }
    handler_->send(zmq::message_t(), zmq::send_flags::none);
  }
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
  secure(*socket_, network.keys(), address_);
  try {
    socket_->bind("tcp://" + address_.text());
  } catch (const zmq::error_t& failure) {
    throw error(Code::address, "cannot listen on {}: {}", address.text(), failure.what())
        .hint("choose another address, or port 0 for any free port");
  }
  const std::string endpoint = socket_->get(zmq::sockopt::last_endpoint);
  address_.port = std::stoi(endpoint.substr(endpoint.rfind(':') + 1));
}

std::optional<Listener::Arrival> Listener::receive() {
  auto parts = receive_parts(*socket_, 3);
  if (parts.size() < 2) return std::nullopt;
  const auto property = [&](const char* name) {
    const char* value = zmq_msg_gets(parts[1].handle(), name);
    return std::string(value == nullptr ? "" : value);
  };
  // Ours have one part. Any other is passed on empty, which no decoder accepts.
  return Arrival{parts[0].to_string(), property("User-Id"), property("Peer-Address"),
                 parts.size() == 2 ? parts[1].to_string() : ""};
}

bool Listener::send(const std::string& route, std::string bytes) {
  if (zmq_send(socket_->handle(), route.data(), route.size(), ZMQ_SNDMORE | ZMQ_DONTWAIT) < 0) return false;
  return socket_->send(to_message(std::move(bytes)), zmq::send_flags::dontwait).has_value();
}

Dialer::Dialer(Network& network, const Address& address, const std::string& listener_key)
    : socket_(network, ZMQ_DEALER), monitor_(network, ZMQ_PAIR) {
  static std::atomic<int> count = 0;
  const std::string events = fmt::format("inproc://dialer-{}", count++);
  zmq_socket_monitor(socket_->handle(), events.c_str(),
                     ZMQ_EVENT_HANDSHAKE_SUCCEEDED | ZMQ_EVENT_HANDSHAKE_FAILED_NO_DETAIL |
                         ZMQ_EVENT_HANDSHAKE_FAILED_PROTOCOL | ZMQ_EVENT_HANDSHAKE_FAILED_AUTH |
                         ZMQ_EVENT_DISCONNECTED);
  monitor_->connect(events);
  try {
    socket_->set(zmq::sockopt::curve_serverkey, listener_key);
    socket_->set(zmq::sockopt::curve_publickey, network.keys().public_key);
    socket_->set(zmq::sockopt::reconnect_ivl, 50);
    socket_->set(zmq::sockopt::reconnect_ivl_max, 1000);
    secure(*socket_, network.keys(), address);
    socket_->connect("tcp://" + address.text());
  } catch (const zmq::error_t& failure) {
    throw error(Code::address, "cannot dial {}: {}", address.text(), failure.what());
  }
}

Dialer::~Dialer() {
  // ZeroMQ's own thread would block on reporting to a monitor that is gone.
  zmq_socket_monitor(socket_->handle(), nullptr, 0);
  const int no_wait = 0;
  if (!connected_) zmq_setsockopt(socket_->handle(), ZMQ_LINGER, &no_wait, sizeof(no_wait));
}

std::optional<Dialer::Change> Dialer::next_change() {
  for (auto parts = receive_parts(*monitor_, 1); !parts.empty(); parts = receive_parts(*monitor_, 1)) {
    std::uint16_t event = 0;
    std::memcpy(&event, parts[0].data(), sizeof(event));
    const bool was_connected = std::exchange(connected_, event == ZMQ_EVENT_HANDSHAKE_SUCCEEDED);
    if (connected_) return Change::connected;
    if (was_connected) return Change::broken;
    if (event != ZMQ_EVENT_DISCONNECTED) return Change::rejected;
  }
  return std::nullopt;
}

std::optional<std::string> Dialer::receive() {
  const auto parts = receive_parts(*socket_, 2);
  if (parts.empty()) return std::nullopt;
  return parts.size() == 1 ? parts[0].to_string() : "";
}

void Dialer::send(std::string bytes) {
  socket_->send(to_message(std::move(bytes)), zmq::send_flags::dontwait);
}

}  // namespace baton
