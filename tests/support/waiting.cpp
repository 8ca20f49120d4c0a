#include "support/waiting.h"

#include <chrono>
#include <stdexcept>
#include <thread>

#include "baton/engine/platform/system.h"

namespace baton::test {

void wait_until(const std::function<bool()>& condition, const std::string& what) {
  const double deadline_ms = monotonic_ms() + kDeadlineMs;
  while (!condition()) {
    if (monotonic_ms() > deadline_ms) throw std::runtime_error("timed out waiting for " + what);
    std::this_thread::sleep_for(std::chrono::milliseconds(3));
  }
}

}  // namespace baton::test
