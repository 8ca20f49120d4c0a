// A read-only web server on threads of its own.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include "baton/protocol/transport/address.h"

namespace baton {

class HttpServer {
 public:
  /// The connections that it holds at a time. Others wait in the system's backlog, and take no descriptor.
  static constexpr int kMostConnections = 13;

  struct Page {
    std::string type;
    /// Runs on a server's thread, one at a time, and never after the destructor. No client can make it wait.
    std::function<std::string()> body;
    /// If there is one, it answers in place of `body` where both the server and the request's host are
    /// loopback. A foreign site whose name has been pointed at loopback sends that name as the host.
    std::function<std::string()> local_body = nullptr;
  };
  /// By path.
  using Pages = std::map<std::string, Page>;

  /// Without an address it takes loopback port 9464, or any free port if that one is in use.
  HttpServer(const std::optional<Address>& address, Pages pages);
  ~HttpServer();

  const Address& address() const { return address_; }

 private:
  struct Site;

  Address address_;
  std::unique_ptr<Site> site_;
};

}  // namespace baton
