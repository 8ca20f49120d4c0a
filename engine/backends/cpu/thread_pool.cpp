#include "baton/engine/backends/cpu/thread_pool.h"

#include <algorithm>
#include <system_error>
#include <utility>
#include "baton/engine/base/error.h"

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

namespace baton::cpu {
namespace {

constexpr int kOpen = 1 << 30;

#ifdef __x86_64__
constexpr std::uint64_t kFlushBits = 0x8040;
std::uint64_t read_flags() { return _mm_getcsr(); }
void write_flags(std::uint64_t bits) { _mm_setcsr(static_cast<unsigned>(bits)); }
#elif defined(__aarch64__)
constexpr std::uint64_t kFlushBits = 1U << 24U;
std::uint64_t read_flags() {
  std::uint64_t bits = 0;
  asm volatile("mrs %0, fpcr" : "=r"(bits));
  return bits;
}
void write_flags(std::uint64_t bits) { asm volatile("msr fpcr, %0" : : "r"(bits)); }
#else
constexpr std::uint64_t kFlushBits = 0;
std::uint64_t read_flags() { return 0; }
void write_flags(std::uint64_t) {}
#endif

/// The next kernel is usually microseconds away, so look for a while before sleeping. Yielding between looks
/// leaves the core to other agents on the same machine.
int wait_for_change(const std::atomic<int>& value, int old) {
  constexpr int kLooks = 1000;
  for (int look = 0; look < kLooks && value.load() == old; ++look) std::this_thread::yield();
  value.wait(old);
  return value.load();
}

void stop_all(std::vector<std::thread>& helpers, std::atomic<bool>& stopping, std::atomic<int>& round) {
  stopping = true;
  ++round;
  round.notify_all();
  for (std::thread& helper : helpers) helper.join();
}

}  // namespace

KeepDenormals::KeepDenormals() : saved_(read_flags()) {
  if ((saved_ & kFlushBits) != 0) write_flags(saved_ & ~kFlushBits);
}

KeepDenormals::~KeepDenormals() {
  if ((saved_ & kFlushBits) != 0) write_flags(saved_);
}

ThreadPool::ThreadPool(int threads) : shares_(std::max(threads, 1)) {
  try {
    for (int thread = 1; thread < threads; ++thread) helpers_.emplace_back([this, thread] { serve(thread); });
  } catch (const std::system_error& failure) {
    // Destroying a thread that still runs would abort the process.
    stop_all(helpers_, stopping_, round_);
    throw error(
        Code::limit,
        "only {} of {} threads could start ({}); ask for fewer threads, or raise 'ulimit -v' and 'ulimit -u'",
        helpers_.size() + 1, threads, failure.code().message());
  }
}

ThreadPool::~ThreadPool() { stop_all(helpers_, stopping_, round_); }

void ThreadPool::run(std::int64_t tiles, const void* context, Trampoline trampoline) {
  context_ = context;
  trampoline_ = trampoline;
  for (int thread = 0; thread < threads(); ++thread) {
    shares_[thread].next.store(((tiles * thread) + threads() - 1) / threads(), std::memory_order_relaxed);
    shares_[thread].end = ((tiles * (thread + 1)) + threads() - 1) / threads();
  }
  const bool is_shared = tiles > 1 && !helpers_.empty();
  if (is_shared) {
    gate_ = kOpen;
    ++round_;
    round_.notify_all();
  }
  take_tiles(0);
  for (int busy = is_shared ? gate_ -= kOpen : 0; busy != 0;) busy = wait_for_change(gate_, busy);
  if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
}

void ThreadPool::take_tiles(int thread) {
  const KeepDenormals keep;
  try {
    for (size_t other = 0; other < shares_.size(); ++other) {
      Share& share = shares_[(thread + other) % shares_.size()];
      for (std::int64_t tile = share.next++; tile < share.end; tile = share.next++)
        trampoline_(context_, tile, thread);
    }
  } catch (...) {
    const std::scoped_lock lock(failure_mutex_);
    failure_ = std::current_exception();
  }
}

void ThreadPool::serve(int thread) {
  for (int round = wait_for_change(round_, 0); !stopping_; round = wait_for_change(round_, round)) {
    int seen = gate_;
    while (seen >= kOpen && !gate_.compare_exchange_weak(seen, seen + 1)) {
    }
    if (seen < kOpen) continue;
    take_tiles(thread);
    --gate_;
    gate_.notify_one();
  }
}

}  // namespace baton::cpu
