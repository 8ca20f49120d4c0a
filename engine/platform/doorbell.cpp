#include "baton/engine/platform/doorbell.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>

#include <poll.h>
#include "baton/engine/base/error.h"
#include "baton/engine/platform/system.h"

namespace baton {

Doorbell::Doorbell() {
  if (pipe2(pipe_.data(), O_CLOEXEC | O_NONBLOCK) != 0)
    throw error(Code::limit, "cannot make a pipe: {}", errno_text());
}

Doorbell::~Doorbell() {
  for (const int end : pipe_) close(end);
}

void Doorbell::ring() const {
  const int saved = errno;
  const char byte = 0;
  // A full pipe already rings.
  [[maybe_unused]] const auto written = write(pipe_[1], &byte, 1);
  errno = saved;
}

bool Doorbell::answer() const {
  std::array<char, 256> bytes{};
  return read(pipe_[0], bytes.data(), bytes.size()) > 0;
}

bool Doorbell::wait(double timeout_ms) const {
  pollfd watched{pipe_[0], POLLIN, 0};
  poll(&watched, 1, static_cast<int>(timeout_ms));
  return answer();
}

void handle_stop_signals(void (*handler)(int)) {
  struct sigaction action {};
  action.sa_flags = SA_RESTART;
  action.sa_handler = handler;
  sigaction(SIGINT, &action, nullptr);
  sigaction(SIGTERM, &action, nullptr);
  action.sa_handler = SIG_IGN;
  sigaction(SIGPIPE, &action, nullptr);
  sigaction(SIGXFSZ, &action, nullptr);
}

const Doorbell& stop_signals() {
  static const Doorbell bell;
  handle_stop_signals([](int) { bell.ring(); });
  return bell;
}

}  // namespace baton
