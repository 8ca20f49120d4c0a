// Keeps idle connections to a listener, such as those of a port scanner, from taking all of the process's
// descriptors. ZeroMQ accepts every connection and has no limit of its own.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include "baton/engine/platform/doorbell.h"

namespace zmq {
class context_t;
class socket_t;
}  // namespace zmq

namespace baton {

/// How many connections that have not passed the handshake a listener keeps, under a limit on descriptors.
int64_t most_unproven_connections(int64_t descriptor_limit);

/// A connection is closed if it has still not delivered a message when that many newer ones have arrived. The
/// oldest goes, and not the newest, so that agents still get in while idle connections are held open.
///
/// It works on a thread of its own, because ZeroMQ goes on accepting while the listener's thread is busy.
class ConnectionLimit {
 public:
  /// `listener` is bound to `port`, and must outlive this object.
  ConnectionLimit(zmq::context_t& context, zmq::socket_t& listener, int port);
  ~ConnectionLimit();
  ConnectionLimit(const ConnectionLimit&) = delete;
  ConnectionLimit& operator=(const ConnectionLimit&) = delete;

  /// A connection has delivered a message, which only one that knows the listener's key can do.
  void note_proven(int descriptor, const std::string& route);

 private:
  /// Descriptors are reused, so a connection is known by its peer's address too.
  struct Connection {
    int descriptor = -1;
    std::string peer;
  };
  struct Proof {
    std::string route;
    std::string peer;
  };

  void watch();
  void make_room_for_accept();
  /// Returns false if that connection was proven, or had closed.
  bool close_oldest();

  zmq::socket_t& listener_;
  int port_;
  std::unique_ptr<zmq::socket_t> events_;
  /// Oldest first. Only the watching thread uses it.
  std::deque<Connection> newest_;
  /// Held only to be given up when the process has no other descriptor.
  int spare_descriptor_ = -1;
  std::mutex mutex_;
  /// By descriptor.
  std::map<int, Proof> proofs_;
  Doorbell stop_;
  std::thread thread_;
};

}  // namespace baton
