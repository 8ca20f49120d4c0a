// The events of a ZeroMQ socket, such as a new connection or a failed handshake, and receiving whole
// messages. It includes ZeroMQ's header, so only the sources of the transport include it.
#pragma once

#include <optional>
#include <vector>
#include <zmq.hpp>

namespace baton {

/// The parts of the next message, or none if nothing waits. Parts past `most` are read and dropped.
std::vector<zmq::message_t> receive_parts(zmq::socket_t& socket, size_t most);

struct SocketEvent {
  /// One of ZMQ_EVENT_*.
  uint16_t kind = 0;
  /// A descriptor or an error's number, by kind.
  int32_t value = 0;
};

/// From now on `reader`, a PAIR socket, gets those events of `watched`. They must be read, or else ZeroMQ's
/// own thread blocks; so call stop_events() before closing `reader`.
void start_events(zmq::socket_t& watched, int kinds, zmq::socket_t& reader);
void stop_events(zmq::socket_t& watched);
std::optional<SocketEvent> next_event(zmq::socket_t& reader);

}  // namespace baton
