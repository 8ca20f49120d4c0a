// KJ, the library under Cap'n Proto, speaks HTTP, WebSocket and TLS. It needs an event loop, which gets a
// thread of its own. Only the sources of this folder include this header.
#pragma once

#include <kj/async-io.h>
#include <kj/compat/http.h>

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>

#include "baton/engine/platform/doorbell.h"
#include "baton/protocol/transport/web_carrier.h"

namespace baton {

class EventThread {
 public:
  using Work = std::function<kj::Promise<void>(kj::AsyncIoContext&)>;

  /// `work` runs on the thread until its promise is done. Any failure goes to `failed`, there too.
  EventThread(Work work, std::function<void(const std::string&)> failed);
  /// Cancels the work.
  ~EventThread();
  EventThread(const EventThread&) = delete;
  EventThread& operator=(const EventThread&) = delete;

 private:
  Doorbell stop_;
  std::thread thread_;
};

/// The messages of one WebSocket, between its owner's thread and an EventThread.
class SocketQueue {
 public:
  /// The doorbell rings when there is something to receive, and when the socket ends.
  explicit SocketQueue(std::shared_ptr<const Doorbell> doorbell) : doorbell_(std::move(doorbell)) {}

  // For the owner, as in WebSocket.
  std::optional<std::string> receive();
  void send(std::string bytes);
  bool has_ended();
  /// The socket closes once all that was sent has gone out.
  void close();
  /// Waits until it has, or the time is up.
  void linger(double timeout_ms);

  // For the event thread. The queue must outlive the promise.
  kj::Promise<void> serve(kj::Own<kj::WebSocket> socket);
  void note_end();

 private:
  kj::Promise<void> read_from(kj::WebSocket& socket);
  kj::Promise<void> write_to(kj::WebSocket& socket);
  void wake_writer();

  std::shared_ptr<const Doorbell> doorbell_;
  std::mutex mutex_;
  std::condition_variable ended_;
  std::deque<std::string> incoming_;
  std::deque<std::string> outgoing_;
  /// Set while the writer has nothing to do.
  kj::Own<kj::CrossThreadPromiseFulfiller<void>> writer_;
  bool is_open_ = false;
  bool is_closing_ = false;
  bool is_over_ = false;
};

}  // namespace baton
