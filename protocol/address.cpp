#include "baton/protocol/address.h"

#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>
#include <netinet/in.h>

#include <array>
#include <charconv>
#include <memory>

#include "baton/engine/base/error.h"

namespace baton {
namespace {

std::string numeric_host(const sockaddr* address, socklen_t length) {
  std::array<char, NI_MAXHOST> host{};
  getnameinfo(address, length, host.data(), host.size(), nullptr, 0, NI_NUMERICHOST);
  return host.data();
}

}  // namespace

Address Address::parse(std::string_view text) {
  const size_t colon = text.rfind(':');
  std::string_view host = text.substr(0, colon);
  const std::string_view digits = colon == std::string_view::npos ? "" : text.substr(colon + 1);
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
  int port = -1;
  const auto result = std::from_chars(digits.begin(), digits.end(), port);
  if (host.empty() || host.find_first_of("/; ") != std::string_view::npos || result.ptr != digits.end() ||
      port < 0 || port > 65535) {
    throw error(Code::address, "'{}' is not an address", text)
        .hint("write HOST:PORT, such as 127.0.0.1:5555 or 0.0.0.0:5555");
  }
  return {host == "*" ? "0.0.0.0" : std::string(host), port};
}

std::string Address::text() const {
  return host.find(':') == std::string::npos ? fmt::format("{}:{}", host, port)
                                             : fmt::format("[{}]:{}", host, port);
}

bool Address::is_loopback() const {
  return host == "localhost" || host == "::1" || host.starts_with("127.") || host.starts_with("::ffff:127.");
}

bool Address::is_wildcard() const { return host == "0.0.0.0" || host == "::"; }

Address Address::resolved() const {
  addrinfo hints{};
  hints.ai_family = host.find(':') == std::string::npos ? AF_INET : AF_INET6;
  addrinfo* found = nullptr;
  if (const int status = getaddrinfo(host.c_str(), nullptr, &hints, &found); status != 0) {
    throw error(Code::address, "cannot resolve '{}': {}", host, gai_strerror(status));
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(found, freeaddrinfo);
  return {numeric_host(found->ai_addr, found->ai_addrlen), port};
}

std::string own_host() {
  ifaddrs* first = nullptr;
  if (getifaddrs(&first) != 0) return "127.0.0.1";
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner(first, freeifaddrs);
  for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
    if (entry->ifa_addr != nullptr && entry->ifa_addr->sa_family == AF_INET &&
        (entry->ifa_flags & IFF_RUNNING) != 0 && (entry->ifa_flags & IFF_LOOPBACK) == 0) {
      return numeric_host(entry->ifa_addr, sizeof(sockaddr_in));
    }
  }
  return "127.0.0.1";
}

}  // namespace baton
