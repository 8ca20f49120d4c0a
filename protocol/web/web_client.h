// A native agent's way to the orchestrator over WebSockets, for networks that let only web traffic through.
#pragma once

#include <functional>

#include "baton/protocol/transport/channel.h"

namespace baton {

struct WebAddress {
  /// That of the orchestrator's page, with http or https.
  std::string url;
  /// A proxy that takes CONNECT.
  std::optional<Address> proxy;
};

/// Throws for a malformed URL. Any thread may call `tell`, with each new reason why a connection failed.
std::unique_ptr<Carrier> make_web_carrier(KeyPair keys, const WebAddress& address,
                                          std::string orchestrator_key,
                                          std::function<void(const std::string&)> tell);

}  // namespace baton
