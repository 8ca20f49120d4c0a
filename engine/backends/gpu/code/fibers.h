// Runs a kernel's blocks on the host, with a fiber for each thread, so that barriers and exchanges mean what
// they do on a GPU. It picks the orders that best show a mistake: blocks and threads go backwards, a warp
// runs as far ahead of the others as it may, and shared memory starts as NaN.
#pragma once

#include <ucontext.h>
#include <array>
#include <csetjmp>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <vector>

namespace baton::gpu {

class Fibers {
 public:
  using Body = void (*)(const void* arguments);
  static constexpr unsigned kWarp = 32;

  /// To shared memory. One without a target ends a group.
  struct Copy {
    float* to = nullptr;
    std::array<float, 4> values{};
  };

  static Fibers& all() {
    static Fibers fibers;
    return fibers;
  }

  unsigned thread() const { return thread_; }
  unsigned block() const { return block_; }
  char* shared_memory() { return shared_.data(); }
  /// The thread's, which have not arrived yet.
  std::vector<Copy>& copies() { return fibers_[thread_]->copies; }

  void run(Body body, const void* arguments, long blocks, unsigned threads, size_t shared_bytes) {
    constexpr size_t kGuardBytes = 1 << 16;
    constexpr auto kRubbish = static_cast<char>(0xff);
    body_ = body;
    arguments_ = arguments;
    threads_ = threads;
    while (fibers_.size() < threads) add_fiber();
    shared_.assign(shared_bytes + kGuardBytes, kRubbish);
    for (block_ = blocks; block_-- > 0;) {
      std::memset(shared_.data(), kRubbish, shared_bytes);
      run_block();
    }
    for (size_t at = shared_bytes; at < shared_.size(); ++at) {
      if (shared_[at] != kRubbish) fail("a kernel wrote beyond its shared memory");
    }
  }

  void meet_block() { meet(of_block_, threads_); }

  /// Gives what each lane of the warp has brought.
  template <typename T>
  const T* meet_warp(const T& own) {
    static_assert(sizeof(T) <= kMostBytes);
    Warp& warp = warps_[thread_ / kWarp];
    // Two tables take turns, since a lane may bring its next value before all have read this one.
    T* table = reinterpret_cast<T*>(warp.tables[warp.meeting.round % 2].data());
    table[thread_ % kWarp] = own;
    meet(warp.meeting, kWarp);
    return table;
  }

 private:
  static constexpr size_t kMostBytes = 32;

  struct Meeting {
    unsigned present = 0;
    unsigned round = 0;
  };
  struct Warp {
    Meeting meeting;
    alignas(16) std::array<std::array<char, kWarp * kMostBytes>, 2> tables;
  };
  struct Fiber {
    std::jmp_buf place;
    std::unique_ptr<char[]> stack;
    bool is_done = false;
    const Meeting* meeting = nullptr;
    unsigned round = 0;
    std::vector<Copy> copies;
  };

  [[noreturn]] static void fail(const char* why) {
    std::fprintf(stderr, "the simulated GPU: %s\n", why);
    std::abort();
  }

  // A context is made only to get onto a new stack. After that fibers jump, which needs no call to the
  // system.
  void add_fiber() {
    constexpr size_t kStackBytes = 1 << 18;
    thread_ = fibers_.size();
    Fiber& fiber = *fibers_.emplace_back(new Fiber);
    fiber.stack.reset(new char[kStackBytes]);
    ucontext_t context;
    getcontext(&context);
    context.uc_stack = {.ss_sp = fiber.stack.get(), .ss_flags = 0, .ss_size = kStackBytes};
    makecontext(&context, serve, 0);
    if (_setjmp(scheduler_) == 0) setcontext(&context);
  }

  static void serve() {
    for (Fibers& self = all();; self.fibers_[self.thread_]->is_done = true) {
      self.pause();
      self.body_(self.arguments_);
    }
  }

  [[gnu::noinline]] void pause() {
    if (_setjmp(fibers_[thread_]->place) == 0) _longjmp(scheduler_, 1);
  }
  [[gnu::noinline]] void resume(unsigned thread) {
    thread_ = thread;
    if (_setjmp(scheduler_) == 0) _longjmp(fibers_[thread]->place, 1);
  }

  void meet(Meeting& meeting, unsigned members) {
    fibers_[thread_]->meeting = &meeting;
    fibers_[thread_]->round = meeting.round;
    if (++meeting.present == members) meeting = {.present = 0, .round = meeting.round + 1};
    pause();
  }

  /// Returns whether any of its lanes could go on.
  bool advance(unsigned warp) {
    bool has_moved = false;
    for (unsigned thread = (warp + 1) * kWarp; thread-- > warp * kWarp;) {
      const Fiber& fiber = *fibers_[thread];
      if (fiber.is_done || (fiber.meeting != nullptr && fiber.meeting->round == fiber.round)) continue;
      resume(thread);
      has_moved = true;
    }
    return has_moved;
  }

  void run_block() {
    for (unsigned thread = 0; thread < threads_; ++thread) {
      fibers_[thread]->is_done = false;
      fibers_[thread]->meeting = nullptr;
      fibers_[thread]->copies.clear();
    }
    for (bool has_moved = true; has_moved;) {
      has_moved = false;
      for (unsigned warp = threads_ / kWarp; warp-- > 0;) {
        while (advance(warp)) has_moved = true;
      }
    }
    for (unsigned thread = 0; thread < threads_; ++thread) {
      if (!fibers_[thread]->is_done) fail("a thread waits at a barrier to which others never come");
    }
  }

  Body body_ = nullptr;
  const void* arguments_ = nullptr;
  unsigned threads_ = 0;
  unsigned thread_ = 0;
  unsigned block_ = 0;
  std::vector<std::unique_ptr<Fiber>> fibers_;
  std::jmp_buf scheduler_;
  Meeting of_block_;
  std::array<Warp, 1024 / kWarp> warps_;
  std::vector<char> shared_;
};

}  // namespace baton::gpu
