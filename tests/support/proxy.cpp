#include "support/proxy.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <vector>

#include "baton/engine/base/error.h"
#include "baton/engine/platform/system.h"

namespace baton::test {
namespace {

sockaddr_in loopback(int port) {
  return {.sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
}

/// One direction of a connection. The upstream one has an even index, and its twin follows it.
struct Flow {
  int from = -1;
  int to = -1;
  bool carries = true;
  double resume_ms = 0;
  int64_t bytes = 0;
};

}  // namespace

Proxy::Proxy(int port, double upstream_bytes_per_s, int64_t lifetime_bytes)
    : listener_(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)) {
  sockaddr_in address = loopback(0);
  socklen_t length = sizeof(address);
  auto* general = reinterpret_cast<sockaddr*>(&address);
  BATON_CHECK(bind(listener_, general, length) == 0 && listen(listener_, 16) == 0 &&
              getsockname(listener_, general, &length) == 0);
  port_ = ntohs(address.sin_port);
  thread_ = std::thread(&Proxy::serve, this, port, upstream_bytes_per_s, lifetime_bytes);
}

Proxy::~Proxy() {
  stopping_ = true;
  thread_.join();
  close(listener_);
}

void Proxy::serve(int target_port, double upstream_bytes_per_s, int64_t lifetime_bytes) {
  std::vector<Flow> flows;
  std::array<char, 1 << 14> buffer{};
  while (!stopping_) {
    const int first = swallow_from_.exchange(-1);
    const bool hangs_up = hang_up_.exchange(false);
    std::vector<pollfd> waits;
    for (size_t i = 0; i < flows.size(); ++i) {
      if (hangs_up || (first >= 0 && static_cast<int>(i / 2) >= first)) flows[i].carries = false;
      if (hangs_up && i % 2 == 0) shutdown(flows[i].from, SHUT_RDWR);
      waits.push_back(
          {flows[i].carries && monotonic_ms() >= flows[i].resume_ms ? flows[i].from : -1, POLLIN, 0});
    }
    waits.push_back({listener_, POLLIN, 0});
    poll(waits.data(), waits.size(), 2);
    for (size_t i = 0; i < flows.size(); ++i) {
      if (waits[i].revents == 0) continue;
      const ssize_t count = read(flows[i].from, buffer.data(), buffer.size());
      flows[i].carries = count > 0 && send(flows[i].to, buffer.data(), count, MSG_NOSIGNAL) == count;
      flows[i].bytes += count;
      if (!flows[i].carries) shutdown(flows[i].to, SHUT_RDWR);
      if (i % 2 == 0)
        flows[i].resume_ms = monotonic_ms() + (1000 * static_cast<double>(count) / upstream_bytes_per_s);
    }
    if (std::ranges::any_of(flows, [&](const Flow& flow) { return flow.bytes >= lifetime_bytes; })) {
      for (const Flow& flow : flows) close(flow.from);
      flows.clear();
    }
    if (waits.back().revents == 0) continue;
    const int near = accept4(listener_, nullptr, nullptr, SOCK_CLOEXEC);
    const int far = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    const sockaddr_in target = loopback(target_port);
    if (connect(far, reinterpret_cast<const sockaddr*>(&target), sizeof(target)) != 0)
      shutdown(near, SHUT_RDWR);
    const int yes = 1;
    for (const int end : {near, far}) setsockopt(end, IPPROTO_TCP, TCP_NODELAY, &yes, sizeof(yes));
    flows.insert(flows.end(), {{near, far}, {far, near}});
  }
  for (const Flow& flow : flows) close(flow.from);
}

}  // namespace baton::test
