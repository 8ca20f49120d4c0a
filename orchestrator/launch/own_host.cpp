#include "baton/orchestrator/launch/own_host.h"

#include <ifaddrs.h>
#include <net/if.h>
#include <net/route.h>
#include <netdb.h>
#include <algorithm>
#include <array>
#include <fstream>
#include <memory>
#include <sstream>
#include <tuple>

namespace baton {
namespace {

struct KernelRoute {
  std::string interface;
  bool is_default = false;
  uint64_t metric = 0;
  unsigned flags = 0;
};

KernelRoute parse_route(const std::string& line, bool is_ipv6) {
  std::istringstream words(line);
  KernelRoute route;
  std::string unused;
  // The netmask, or the length of the prefix.
  uint64_t mask = 0;
  if (is_ipv6) {
    words >> unused >> std::hex >> mask >> unused >> unused >> unused >> route.metric >> unused >> unused >>
        route.flags >> route.interface;
  } else {
    words >> route.interface >> unused >> unused >> std::hex >> route.flags >> unused >> unused >> std::dec >>
        route.metric >> std::hex >> mask;
  }
  route.is_default =
      !words.fail() && mask == 0 && (route.flags & RTF_UP) != 0 && (route.flags & RTF_REJECT) == 0;
  return route;
}

/// Only this machine's own containers and virtual machines reach these.
bool is_private_bridge(const std::string& interface) {
  constexpr std::array kPrefixes = {"docker", "br-",    "veth",    "virbr",   "lxcbr", "lxdbr",
                                    "cni",    "podman", "flannel", "vboxnet", "vmnet"};
  return std::ranges::any_of(kPrefixes, [&](const char* prefix) { return interface.starts_with(prefix); });
}

std::vector<InterfaceAddress> own_addresses(bool allows_ipv6) {
  ifaddrs* first = nullptr;
  if (getifaddrs(&first) != 0) return {};
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner(first, freeifaddrs);
  std::vector<InterfaceAddress> addresses;
  for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
    const bool is_usable = (entry->ifa_flags & IFF_RUNNING) != 0 && (entry->ifa_flags & IFF_LOOPBACK) == 0;
    if (!is_usable || entry->ifa_addr == nullptr) continue;
    const int family = entry->ifa_addr->sa_family;
    if (family != AF_INET && (family != AF_INET6 || !allows_ipv6)) continue;
    const socklen_t length = family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6);
    std::array<char, NI_MAXHOST> host{};
    if (getnameinfo(entry->ifa_addr, length, host.data(), host.size(), nullptr, 0, NI_NUMERICHOST) != 0)
      continue;
    // A link-local address means nothing without the name of the other machine's interface.
    if (!std::string_view(host.data()).starts_with("fe80:"))
      addresses.push_back({.interface = entry->ifa_name, .host = host.data()});
  }
  return addresses;
}

}  // namespace

std::string default_interface(std::istream& routes, bool is_ipv6) {
  KernelRoute best;
  for (std::string line; std::getline(routes, line);) {
    const KernelRoute route = parse_route(line, is_ipv6);
    if (route.is_default && (!best.is_default || route.metric < best.metric)) best = route;
  }
  return best.interface;
}

std::string most_reachable(const std::vector<InterfaceAddress>& addresses, const std::string& ipv4_default,
                           const std::string& ipv6_default) {
  const auto drawbacks = [&](const InterfaceAddress& address) {
    const bool is_ipv6 = address.host.find(':') != std::string::npos;
    const bool is_default = address.interface == (is_ipv6 ? ipv6_default : ipv4_default);
    return std::tuple(!is_default, !is_default && is_private_bridge(address.interface), is_ipv6);
  };
  return addresses.empty() ? "" : std::ranges::min(addresses, {}, drawbacks).host;
}

std::string own_host(bool allows_ipv6) {
  std::ifstream ipv4_routes("/proc/net/route");
  std::ifstream ipv6_routes("/proc/net/ipv6_route");
  const std::string host = most_reachable(own_addresses(allows_ipv6), default_interface(ipv4_routes, false),
                                          default_interface(ipv6_routes, true));
  return host.empty() ? "127.0.0.1" : host;
}

}  // namespace baton
