// How kernels start. The files that include this are compiled twice: by nvcc, and for the host, where a loop
// stands for the threads. Only this file knows which.
#pragma once

#include <algorithm>
#include <cstring>
#include "baton/engine/backends/gpu/queue.h"
#include "baton/engine/base/portable.h"

#ifdef __CUDACC__
#include <cuda_runtime_api.h>
#define BATON_TARGET cuda
#define BATON_DEVICE __device__
#else
#include "baton/engine/backends/gpu/simulator/simulator.h"
#define BATON_TARGET host
#define BATON_DEVICE
#endif

namespace baton::gpu::BATON_TARGET {

/// A warp, which shares one piece of work. Each lane runs all of a team's code, so it writes only in each()
/// and once(), and never reads what another lane has written.
class Team {
 public:
  static constexpr int kLanes = 32;

  template <typename Action>
  BATON_DEVICE void each(int64_t count, Action action) const {
    for (int64_t i = first(); i < count; i += step()) action(i);
  }
  template <typename Action>
  BATON_DEVICE void once(Action action) const {
    if (first() == 0) action();
  }

  /// All lanes call `action` for each index that passes the test, in order. If it `shares`, they
  /// share the testing.
  template <typename Test, typename Action>
  BATON_DEVICE void each_that(int64_t count, [[maybe_unused]] bool shares, Test passes, Action action) const {
#ifdef __CUDACC__
    for (int64_t start = 0; shares && start < count; start += kLanes) {
      unsigned found = __ballot_sync(0xffffffffU, start + first() < count && passes(start + first()));
      for (; found != 0; found &= found - 1) action(start + __ffs(static_cast<int>(found)) - 1);
    }
    if (shares) return;
#endif
    for (int64_t i = 0; i < count; ++i) {
      if (passes(i)) action(i);
    }
  }

  /// Whether this is the last of `teams` teams to come here. If so, it can read what they have written
  /// once(), and the ticket is zero again.
  BATON_DEVICE bool is_last(unsigned* ticket, unsigned teams) const {
#ifdef __CUDACC__
    unsigned place = 0;
    __threadfence();
    if (first() == 0) place = atomicInc(ticket, teams - 1);
    __threadfence();
    return of_lane(place, 0) == teams - 1;
#else
    *ticket = (*ticket + 1) % teams;
    return *ticket == 0;
#endif
  }

  /// Combines the terms in a fixed order, and gives all lanes the result.
  template <typename T, typename Term, typename Combine>
  BATON_DEVICE T fold(int64_t count, T identity, Term term, Combine combine) const {
    const auto own = [&](int lane) {
      T value = identity;
      for (int64_t i = lane; i < count; i += kLanes) value = combine(value, term(i));
      return value;
    };
#ifdef __CUDACC__
    T value = own(first());
    for (int distance = kLanes / 2; distance > 0; distance /= 2)
      value = combine(value, of_lane(value, (first() + distance) % kLanes));
    return of_lane(value, 0);
#else
    std::array<T, kLanes> values{};
    for (int lane = 0; lane < kLanes; ++lane) values[lane] = own(lane);
    for (int distance = kLanes / 2; distance > 0; distance /= 2) {
      for (int lane = 0; lane < distance; ++lane)
        values[lane] = combine(values[lane], values[lane + distance]);
    }
    return values[0];
#endif
  }
  template <typename Term>
  BATON_DEVICE float sum(int64_t count, Term term) const {
    return fold(count, 0.0F, term, [](float a, float b) { return a + b; });
  }

 private:
#ifdef __CUDACC__
  __device__ static int first() { return static_cast<int>(threadIdx.x % kLanes); }
  __device__ static int step() { return kLanes; }
  template <typename T>
  __device__ static T of_lane(T value, int lane) {
    int words[sizeof(T) / sizeof(int)];
    memcpy(words, &value, sizeof(T));
    for (int& word : words) word = __shfl_sync(0xffffffffU, word, lane);
    memcpy(&value, words, sizeof(T));
    return value;
  }
#else
  static int first() { return 0; }
  static int step() { return 1; }
#endif
};

#ifdef __CUDACC__

// The CUDA back end defines these two.
cudaStream_t stream_of(Device& device);
/// Throws Code::lost if the last kernel did not start.
void check_launch();

inline std::byte* reach(const std::byte* address) { return const_cast<std::byte*>(address); }

template <int Width, typename Function>
__global__ void run_all(int64_t count, const __grid_constant__ Function function) {
  const int64_t threads = int64_t{gridDim.x} * blockDim.x;
  for (int64_t i = ((int64_t{blockIdx.x} * blockDim.x) + threadIdx.x) / Width; i < count;
       i += threads / Width)
    function(i);
}

template <int Width, typename Function>
void launch(Device& device, int64_t count, const Function& function) {
  constexpr int64_t kThreads = 256;
  constexpr int64_t kMostBlocks = 1 << 20;
  const auto blocks = static_cast<unsigned>(std::min(ceil_div(count * Width, kThreads), kMostBlocks));
  run_all<Width><<<blocks, kThreads, 0, stream_of(device)>>>(count, function);
  check_launch();
}

#else

inline std::byte* reach(const std::byte* address) { return Simulator::reach(address); }

/// Backwards, since a GPU promises no order.
template <int Width, typename Function>
void launch(Device& device, int64_t count, const Function& function) {
  static_cast<Simulator&>(device).enqueue([=] {
    for (int64_t i = count; i-- > 0;) function(i);
  });
}

#endif

/// Work that calls `function(index)` on `Width` threads for each index.
template <int Width, typename Function>
Work work_of(Device& device, int64_t count, Function function) {
  return [&device, count, function] { launch<Width>(device, count, function); };
}

/// Calls `function(index)` on one thread for each index.
template <typename Function>
void for_each(Queue& queue, int64_t count, Function function) {
  if (count > 0) queue.add(work_of<1>(queue.device(), count, function));
}

/// The same on all lanes of a Team for each.
template <typename Function>
void for_teams(Queue& queue, int64_t count, Function function) {
  if (count > 0) queue.add(work_of<Team::kLanes>(queue.device(), count, function));
}

/// As a kernel addresses it.
template <typename T = float>
T* at(const void* address) {
  return reinterpret_cast<T*>(reach(static_cast<const std::byte*>(address)));
}

}  // namespace baton::gpu::BATON_TARGET
