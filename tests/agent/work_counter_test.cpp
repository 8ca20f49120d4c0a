// What counts as an engine's progress.
#include "baton/agent/worker/work_counter.h"

#include <future>
#include <thread>

#include "support/checks.h"
#include "support/waiting.h"

namespace baton::test {
namespace {

/// Whether the count rises within a moment.
bool rises(const WorkCounter& counter) {
  const int64_t before = counter.count();
  std::this_thread::sleep_for(std::chrono::milliseconds(50));
  return counter.count() > before;
}

TEST(WorkCounter, RisesWhileAReadingThreadComputes) {
  WorkCounter counter;
  const std::jthread reader([&counter](const std::stop_token& stop) {
    const WorkCounter::Reading reading(counter);
    while (!stop.stop_requested()) std::this_thread::yield();
  });
  wait_until([&] { return counter.count() >= 3; }, "three signs of progress");
}

TEST(WorkCounter, StandsStillWhileAReadingThreadHangs) {
  WorkCounter counter;
  std::promise<void> began;
  std::promise<void> release;
  const std::jthread reader([&] {
    const WorkCounter::Reading reading(counter);
    began.set_value();
    release.get_future().wait();
  });
  began.get_future().wait();
  wait_until([&] { return !rises(counter); }, "the count to stand still");
  release.set_value();
}

}  // namespace
}  // namespace baton::test
