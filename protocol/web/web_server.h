// The part of a WebListener that lives on its event thread: it accepts connections, serves the files, and
// hands each WebSocket over.
#pragma once

#include <kj/compat/tls.h>

#include <atomic>
#include <list>

#include "baton/protocol/web/event_thread.h"
#include "baton/protocol/web/web_listener.h"

namespace baton {

struct AcceptedSocket {
  AcceptedSocket(std::shared_ptr<const Doorbell> doorbell, std::string from)
      : queue(std::move(doorbell)), host(std::move(from)) {}

  SocketQueue queue;
  const std::string host;
  /// The listener sets it once the other end has proved a key.
  std::atomic<bool> is_proven = false;
};

class WebServer final : private kj::TaskSet::ErrorHandler {
 public:
  /// Takes the host that a new WebSocket comes from.
  using Acceptor = std::function<std::shared_ptr<AcceptedSocket>(const std::string& host)>;

  /// Throws if the certificate is of no use. The site must outlive it.
  WebServer(const WebSite& site, kj::Timer& timer, Acceptor accept);

  /// It never ends by itself.
  kj::Promise<void> serve(kj::ConnectionReceiver& port);

 private:
  class Connection;

  // A connection that fails concerns nobody else.
  void taskFailed(kj::Exception&& /*failure*/) override {}
  void take(kj::Own<kj::AsyncIoStream> stream);

  const WebSite& site_;
  kj::Timer& timer_;
  Acceptor accept_;
  kj::HttpHeaderTable table_;
  /// Null for plain HTTP.
  kj::Own<kj::TlsContext> tls_;
  /// Oldest first.
  std::list<Connection*> connections_;
  kj::TaskSet tasks_{*this};
};

}  // namespace baton
