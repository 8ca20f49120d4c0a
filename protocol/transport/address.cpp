#include "baton/protocol/transport/address.h"

#include <netdb.h>
#include <netinet/in.h>

#include <array>
#include <charconv>
#include <memory>

#include "baton/engine/base/error.h"

namespace baton {

Address Address::parse(std::string_view text) {
  const size_t colon = text.rfind(':');
  std::string_view host = text.substr(0, colon);
  const std::string_view digits = colon == std::string_view::npos ? "" : text.substr(colon + 1);
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
  int port = -1;
  const auto result = std::from_chars(digits.data(), digits.data() + digits.size(), port);
  if (host.empty() || host.find_first_of("/; ") != std::string_view::npos ||
      result.ptr != digits.data() + digits.size() || port < 0 || port > 65535) {
    throw error(Code::address, "'{}' is not an address", text)
        .hint("write HOST:PORT, such as 127.0.0.1:5555 or 0.0.0.0:5555");
  }
  return {host == "*" ? "0.0.0.0" : std::string(host), port};
}

std::string Address::text() const {
  return is_ipv6() ? fmt::format("[{}]:{}", host, port) : fmt::format("{}:{}", host, port);
}

bool Address::is_loopback() const {
  return host == "localhost" || host == "::1" || host.starts_with("127.") || host.starts_with("::ffff:127.");
}

bool Address::is_ipv6() const { return host.find(':') != std::string::npos; }

bool Address::is_wildcard() const { return host == "0.0.0.0" || host == "::"; }

Address Address::resolved() const {
  addrinfo hints{};
  hints.ai_socktype = SOCK_STREAM;
  addrinfo* found = nullptr;
  if (const int status = getaddrinfo(host.c_str(), nullptr, &hints, &found); status != 0) {
    throw error(Code::address, "cannot resolve '{}': {}", host, gai_strerror(status));
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(found, freeaddrinfo);
  const addrinfo* chosen = found;
  while (chosen != nullptr && chosen->ai_family != AF_INET) chosen = chosen->ai_next;
  if (chosen == nullptr) chosen = found;
  std::array<char, NI_MAXHOST> numeric{};
  getnameinfo(chosen->ai_addr, chosen->ai_addrlen, numeric.data(), numeric.size(), nullptr, 0,
              NI_NUMERICHOST);
  return {.host = numeric.data(), .port = port};
}

}  // namespace baton
