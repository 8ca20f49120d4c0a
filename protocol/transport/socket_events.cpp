#include "baton/protocol/transport/socket_events.h"

#include <atomic>
#include <cstring>
#include "baton/engine/base/error.h"
#include "baton/engine/platform/interruption.h"

namespace baton {

// Even a call that does not wait can be interrupted, since each looks into the socket's mailbox first.
std::vector<zmq::message_t> receive_parts(zmq::socket_t& socket, size_t most) {
  std::vector<zmq::message_t> parts;
  bool has_more = true;
  while (has_more) {
    zmq::message_t part;
    if (again_if_interrupted([&] { return zmq_msg_recv(part.handle(), socket.handle(), ZMQ_DONTWAIT); }) < 0)
      break;
    has_more = part.more();
    if (parts.size() < most) parts.push_back(std::move(part));
  }
  return parts;
}

void start_events(zmq::socket_t& watched, int kinds, zmq::socket_t& reader) {
  static std::atomic<int> count = 0;
  const std::string endpoint = fmt::format("inproc://events-{}", count++);
  if (again_if_interrupted([&] { return zmq_socket_monitor(watched.handle(), endpoint.c_str(), kinds); }) <
          0 ||
      again_if_interrupted([&] { return zmq_connect(reader.handle(), endpoint.c_str()); }) < 0)
    throw error(Code::limit, "cannot watch a socket: {}", zmq_strerror(zmq_errno()));
}

void stop_events(zmq::socket_t& watched) { zmq_socket_monitor(watched.handle(), nullptr, 0); }

std::optional<SocketEvent> next_event(zmq::socket_t& reader) {
  const std::vector<zmq::message_t> parts = receive_parts(reader, 1);
  SocketEvent event;
  if (parts.empty() || parts[0].size() < sizeof(event.kind) + sizeof(event.value)) return std::nullopt;
  std::memcpy(&event.kind, parts[0].data(), sizeof(event.kind));
  std::memcpy(&event.value, parts[0].data<char>() + sizeof(event.kind), sizeof(event.value));
  return event;
}

}  // namespace baton
