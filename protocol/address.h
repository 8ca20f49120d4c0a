// Network addresses as users write them: HOST:PORT, with an IPv6 host in brackets.
#pragma once

#include <string>
#include <string_view>

namespace baton {

struct Address {
  std::string host;
  int port = 0;  ///< 0 asks a listener to pick a free one

  static Address parse(std::string_view text);
  std::string text() const;
  bool is_loopback() const;
  /// Whether a listener on it takes connections on every interface.
  bool is_wildcard() const;
  /// The same address with a numeric host, which listeners need.
  Address resolved() const;
};

/// An IPv4 address of this machine that others can probably reach, or loopback if there is none.
std::string own_host();

}  // namespace baton
