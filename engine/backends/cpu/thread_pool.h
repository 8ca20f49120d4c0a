// The threads that a back end computes on. Work comes as numbered tiles. Which thread takes a tile must not
// affect the result, so where tiles divide a sum, kernels choose them from shapes alone.
#pragma once

#include <atomic>
#include <cstdint>
#include <exception>
#include <mutex>
#include <thread>
#include <vector>

namespace baton::cpu {

/// Processors flush denormal numbers to zero in different ways, and some cannot. So while this lives, the
/// thread does not, even in a program that has asked for it. The kernels flush by themselves where such
/// numbers would pile up.
class KeepDenormals {
 public:
  KeepDenormals();
  ~KeepDenormals();
  KeepDenormals(const KeepDenormals&) = delete;
  KeepDenormals& operator=(const KeepDenormals&) = delete;

 private:
  std::uint64_t saved_;
};

class ThreadPool {
 public:
  /// The calling thread is one of the `threads`.
  explicit ThreadPool(int threads);
  ~ThreadPool();
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;

  int threads() const { return static_cast<int>(helpers_.size()) + 1; }

  /// Calls `function(tile, thread)` for each tile, and waits for all.
  /// Rethrows a tile's exception. Allocates nothing.
  template <typename Function>
  void for_each(std::int64_t tiles, const Function& function) {
    run(tiles, &function, [](const void* context, std::int64_t tile, int thread) {
      (*static_cast<const Function*>(context))(tile, thread);
    });
  }

 private:
  using Trampoline = void (*)(const void*, std::int64_t, int);

  void run(std::int64_t tiles, const void* context, Trampoline trampoline);
  void take_tiles(int thread);
  void serve(int thread);

  /// Each thread starts on its own run of tiles, so that it tends to find in its cache what it wrote in the
  /// kernel before.
  struct alignas(64) Share {
    std::atomic<std::int64_t> next = 0;
    std::int64_t end = 0;
  };

  std::vector<Share> shares_;
  const void* context_ = nullptr;
  Trampoline trampoline_ = nullptr;
  std::atomic<bool> stopping_ = false;

  std::atomic<int> round_ = 0;
  /// How many helpers are at work, plus kOpen while more may join. A helper that comes late holds nobody up.
  std::atomic<int> gate_ = 0;
  std::mutex failure_mutex_;
  std::exception_ptr failure_;
  std::vector<std::thread> helpers_;
};

}  // namespace baton::cpu
