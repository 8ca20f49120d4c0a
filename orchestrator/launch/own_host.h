// The address of this machine that goes into the token when the run listens on every interface.
#pragma once

#include <istream>
#include <string>
#include <vector>

namespace baton {

struct InterfaceAddress {
  std::string interface;
  /// Numeric.
  std::string host;
};

/// The interface of the default route with the lowest metric, from the text of /proc/net/route or of
/// /proc/net/ipv6_route. Empty if there is none.
std::string default_interface(std::istream& routes, bool is_ipv6);

/// The address that other machines most likely reach: that of a default route, else that of another
/// interface, and last that of a bridge for containers or virtual machines. IPv4 comes before IPv6. Empty if
/// there is none.
std::string most_reachable(const std::vector<InterfaceAddress>& addresses, const std::string& ipv4_default,
                           const std::string& ipv6_default);

/// The most reachable address of this machine, or loopback if it has no other. It sends nothing.
std::string own_host(bool allows_ipv6);

}  // namespace baton
