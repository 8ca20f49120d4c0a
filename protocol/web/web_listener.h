// The orchestrator's end of WebSockets. The same address serves the page with which a browser joins.
#pragma once

#include <map>

#include "baton/protocol/transport/channel.h"

namespace baton {

/// Beside the page.
inline constexpr const char* kSocketPath = "agent";
/// Long enough for last words to leave, and short enough that a dead peer does not hold up an exit.
inline constexpr double kLastWordsMs = 300;

struct WebSite {
  struct File {
    std::string type;
    std::string bytes;
    bool is_gzipped = false;
  };

  Address address;
  /// By their names. The page's is empty.
  std::map<std::string, File> files;
  /// For TLS, as PEM: the certificate with its chain, and its key. Empty for plain HTTP.
  std::string certificate;
  std::string certificate_key;
  /// Beyond so many connections, the oldest that has proved no key is closed.
  size_t most_connections = 64;
};

class WebListener final : public Reception {
 public:
  /// Throws if it cannot listen.
  WebListener(KeyPair keys, WebSite site);
  ~WebListener() override;

  /// Readable when there is something to receive.
  int descriptor() const;

  const Address& address() const override { return address_; }
  std::optional<Arrival> receive() override;
  bool send(const std::string& route, std::string bytes) override;

 private:
  struct State;

  Address address_;
  std::unique_ptr<State> state_;
};

}  // namespace baton
