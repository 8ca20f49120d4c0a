// Network addresses as users write them: HOST:PORT, with an IPv6 host in brackets.
#pragma once

#include <string>
#include <string_view>

namespace baton {

struct Address {
  std::string host;
  int port = 0;  ///< 0 asks a listener to pick a free one

  bool operator==(const Address&) const = default;

  static Address parse(std::string_view text);
  std::string text() const;
  bool is_loopback() const;
  /// Whether the host is a numeric IPv6 address.
  bool is_ipv6() const;
  /// Whether a listener on it takes connections on every interface.
  bool is_wildcard() const;
  /// The same address with a numeric host, which listeners need. A name with both kinds gets its IPv4
  /// address.
  Address resolved() const;
};

}  // namespace baton
