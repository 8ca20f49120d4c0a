// The classes that hand work between threads, under enough contention for the thread sanitizer to see a race.
#include <gtest/gtest.h>

#include <atomic>
#include <numeric>

#include "baton/engine/backends/cpu/thread_pool.h"
#include "baton/orchestrator/run/work_queue.h"

namespace baton::test {
namespace {

TEST(ThreadPool, RunsEachTileOnceAndShowsItsWritesToTheNextKernel) {
  cpu::ThreadPool pool(4);
  std::vector<int64_t> values(61);
  constexpr int64_t kKernels = 500;
  for (int64_t kernel = 0; kernel < kKernels; ++kernel) {
    // Each kernel shifts the tiles, so that a thread reads what another has written.
    pool.for_each(std::ssize(values), [&](int64_t tile, int) { ++values[(tile + kernel) % values.size()]; });
  }
  EXPECT_EQ(values, std::vector<int64_t>(values.size(), kKernels));
}

TEST(ThreadPool, RethrowsATilesExceptionAndWorksAgain) {
  cpu::ThreadPool pool(3);
  for (int round = 0; round < 50; ++round) {
    EXPECT_THROW(pool.for_each(20,
                               [](int64_t tile, int) {
                                 if (tile % 7 == 3) throw std::runtime_error("a tile");
                               }),
                 std::runtime_error);
    std::atomic<int64_t> sum = 0;
    pool.for_each(20, [&](int64_t tile, int) { sum += tile; });
    EXPECT_EQ(sum, 190);
  }
}

TEST(WorkQueue, RunsEachThreadsWorkInItsOrderAndAllOfItBeforeItCloses) {
  constexpr int kEach = 1000;
  WorkQueue queue;
  std::vector<std::vector<int>> seen(3);
  const std::jthread closer([&] {
    std::vector<std::jthread> posters;
    for (std::vector<int>& own : seen) {
      posters.emplace_back([&] {
        for (int index = 0; index < kEach; ++index) queue.post([&own, index] { own.push_back(index); });
      });
    }
    posters.clear();
    queue.close();
  });
  queue.serve();
  std::vector<int> expected(kEach);
  std::iota(expected.begin(), expected.end(), 0);
  for (const std::vector<int>& own : seen) EXPECT_EQ(own, expected);
}

TEST(WorkQueue, DropsWhatHasNotBegunWhenItIsAbandoned) {
  WorkQueue queue;
  int ran = 0;
  queue.post([&] {
    ++ran;
    queue.abandon();
  });
  queue.post([&] { ++ran; });
  queue.serve();
  EXPECT_EQ(ran, 1);
}

}  // namespace
}  // namespace baton::test
