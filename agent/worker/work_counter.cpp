#include "baton/agent/worker/work_counter.h"

#include <pthread.h>

#include "baton/engine/base/error.h"
#include "baton/engine/platform/system.h"

namespace baton {
namespace {

int64_t nanoseconds_on(clockid_t clock) {
  timespec time{};
  clock_gettime(clock, &time);
  return (int64_t{time.tv_sec} * 1'000'000'000) + time.tv_nsec;
}

}  // namespace

void WorkCounter::tick() {
  count_.fetch_add(1, std::memory_order_relaxed);
  share_thread();
}

WorkCounter::Reading::Reading(WorkCounter& counter) : counter_(counter) {
  // Unlike CLOCK_THREAD_CPUTIME_ID, this clock can be read from another thread.
  // Where the reader itself sends the heartbeats, any clock will do.
  clockid_t clock = CLOCK_MONOTONIC;
  if constexpr (kHasHelperThreads) BATON_CHECK(pthread_getcpuclockid(pthread_self(), &clock) == 0);
  const Reader reader{.clock = clock, .seen_ns = nanoseconds_on(clock)};
  const std::scoped_lock lock(counter_.mutex_);
  reader_ = counter_.readers_.insert(counter_.readers_.end(), reader);
}

WorkCounter::Reading::~Reading() {
  // A short reading may begin and end between two looks at its clock.
  counter_.tick();
  const std::scoped_lock lock(counter_.mutex_);
  counter_.readers_.erase(reader_);
}

int64_t WorkCounter::count() const {
  const std::scoped_lock lock(mutex_);
  for (Reader& reader : readers_) {
    const int64_t now_ns = nanoseconds_on(reader.clock);
    if (now_ns > reader.seen_ns) ++count_;
    reader.seen_ns = now_ns;
  }
  return count_;
}

}  // namespace baton
