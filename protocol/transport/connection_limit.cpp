#include "baton/protocol/transport/connection_limit.h"

#include <fcntl.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>
#include <algorithm>
#include <array>
#include "baton/engine/base/error.h"
#include "baton/engine/platform/descriptors.h"
#include "baton/protocol/transport/socket_events.h"

namespace baton {
namespace {

/// The bytes of the peer's address, or empty unless the descriptor is a connection to this port of ours.
std::string peer_of(int descriptor, int port) {
  // It is large enough for IPv4 too, and has the port in the same place.
  sockaddr_in6 address{};
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  socklen_t length = sizeof(address);
  if (getsockname(descriptor, generic, &length) != 0 || ntohs(address.sin6_port) != port) return "";
  length = sizeof(address);
  if (getpeername(descriptor, generic, &length) != 0) return "";
  return {reinterpret_cast<const char*>(&address), std::min<size_t>(length, sizeof(address))};
}

int open_spare() { return open("/dev/null", O_RDONLY | O_CLOEXEC); }

}  // namespace

int64_t most_unproven_connections(int64_t descriptor_limit) {
  return std::clamp<int64_t>(descriptor_limit / 8, 8, 1024);
}

ConnectionLimit::ConnectionLimit(zmq::context_t& context, zmq::socket_t& listener, int port)
    : listener_(listener), port_(port), events_(std::make_unique<zmq::socket_t>(context, ZMQ_PAIR)) {
  start_events(listener_, ZMQ_EVENT_ACCEPTED | ZMQ_EVENT_ACCEPT_FAILED, *events_);
  try {
    thread_ = std::thread(&ConnectionLimit::watch, this);
  } catch (const std::system_error& failure) {
    stop_events(listener_);
    throw error(Code::limit, "cannot start a thread: {}", failure.code().message());
  }
}

ConnectionLimit::~ConnectionLimit() {
  stop_events(listener_);
  stop_.ring();
  thread_.join();
  if (spare_descriptor_ >= 0) close(spare_descriptor_);
}

void ConnectionLimit::note_proven(int descriptor, const std::string& route) {
  const std::scoped_lock lock(mutex_);
  Proof& proof = proofs_[descriptor];
  // Comparing routes spares each message two system calls.
  if (proof.route != route) proof = {.route = route, .peer = peer_of(descriptor, port_)};
}

void ConnectionLimit::watch() {
  const int64_t most = most_unproven_connections(descriptor_limit());
  spare_descriptor_ = open_spare();
  while (!stop_.answer()) {
    std::array items = {zmq_pollitem_t{.socket = events_->handle(), .events = ZMQ_POLLIN},
                        zmq_pollitem_t{.fd = stop_.descriptor(), .events = ZMQ_POLLIN}};
    zmq_poll(items.data(), items.size(), -1);
    while (const std::optional<SocketEvent> event = next_event(*events_)) {
      if (event->kind == ZMQ_EVENT_ACCEPT_FAILED) {
        if (event->value == EMFILE || event->value == ENFILE) make_room_for_accept();
        continue;
      }
      newest_.push_back({.descriptor = event->value, .peer = peer_of(event->value, port_)});
      if (std::ssize(newest_) > most) close_oldest();
      if (spare_descriptor_ < 0) spare_descriptor_ = open_spare();
    }
  }
}

// ZeroMQ tries to accept again at once, and spins for as long as a connection waits and no descriptor is
// free.
void ConnectionLimit::make_room_for_accept() {
  while (!newest_.empty()) {
    if (close_oldest()) return;
  }
  if (spare_descriptor_ >= 0) close(spare_descriptor_);
  spare_descriptor_ = -1;
}

bool ConnectionLimit::close_oldest() {
  const Connection oldest = std::move(newest_.front());
  newest_.pop_front();
  {
    const std::scoped_lock lock(mutex_);
    if (oldest.peer.empty() || proofs_[oldest.descriptor].peer == oldest.peer) return false;
  }
  // ZeroMQ may close the descriptor at any time. A duplicate cannot become another socket after the check.
  const int duplicate = fcntl(oldest.descriptor, F_DUPFD_CLOEXEC, 0);
  const int descriptor = duplicate >= 0 ? duplicate : oldest.descriptor;
  const bool is_open = peer_of(descriptor, port_) == oldest.peer;
  // ZeroMQ then sees the end of the stream, and closes its descriptor.
  if (is_open) shutdown(descriptor, SHUT_RDWR);
  if (duplicate >= 0) close(duplicate);
  return is_open;
}

}  // namespace baton
