// Ways to spread a kernel over the pool that give the same bits for every number of threads.
#pragma once

#include <algorithm>

#include <bit>
#include "baton/engine/backends/cpu/routines.h"
#include "baton/engine/backends/cpu/simd.h"
#include "baton/engine/backends/cpu/thread_pool.h"
#include "baton/engine/base/tensor.h"
#include "baton/engine/runtime/backend.h"

namespace baton::cpu {

/// Enough elements to repay handing out a tile, and few enough to stay in the cache.
inline constexpr int64_t kTileElements = 1 << 14;

/// A shorter range is a piece of a product's row. What lies after it may be another thread's, and fetching
/// that would slow both.
inline constexpr int64_t kLongRange = 1024;

/// How many items of `item_elements` make a tile.
constexpr int64_t items_per_tile(int64_t item_elements) {
  return std::max<int64_t>(1, kTileElements / std::max<int64_t>(1, item_elements));
}

/// Rounds a count of floats up so that buffers laid end to end stay aligned.
constexpr int64_t padded_floats(int64_t count) {
  return static_cast<int64_t>(aligned(count * sizeof(float)) / sizeof(float));
}

/// Calls `function(begin, end)`, vectorised, over ranges that cover `count` items of `item_elements` each.
template <typename Function>
void for_ranges(ThreadPool& pool, int64_t count, int64_t item_elements, const Function& function) {
  const int64_t size = items_per_tile(item_elements);
  pool.for_each(ceil_div(count, size), [&](int64_t tile, int /*thread*/) {
    const int64_t begin = tile * size;
    const int64_t end = std::min(count, begin + size);
    vectorized([function, begin, end] { function(begin, end); });
  });
}

/// A kernel's `run` that calls `function(call, begin, end)` over such ranges, and announces the
/// `item_elements` of each item.
inline std::function<void(const KernelCall&)> run_in_ranges(
    ThreadPool& pool, int64_t count, int64_t item_elements,
    std::function<void(const KernelCall&, int64_t, int64_t)> function) {
  return [=, pool = &pool, size = items_per_tile(item_elements),
          function = std::move(function)](const KernelCall& call) {
    pool->for_each(ceil_div(count, size), [&](int64_t tile, int /*thread*/) {
      const int64_t end = std::min(count, (tile + 1) * size);
      function(call, tile * size, end);
      call.finished(tile * size * item_elements, end * item_elements);
    });
  };
}

/// Announces so many runs of `length` elements, which lie `stride` apart. Those without gaps go as one.
inline void announce_runs(const KernelCall& call, int64_t first, int64_t runs, int64_t length,
                          int64_t stride) {
  if (length == stride) return call.finished(first, first + (runs * stride));
  for (; runs > 0; --runs, first += stride) call.finished(first, first + length);
}

/// For a routine whose results begin at this element of the call's first output.
inline Companions companions_of(const KernelCall& call, int64_t first) {
  return {call.companions.data(), std::min(Companions::kMost, static_cast<int>(call.companions.size())),
          first};
}

/// Into how many parts to divide a sum of `terms`, so that threads can share it. A power of two, so that they
/// share it evenly.
inline int64_t count_parts(int64_t terms, int64_t fewest_terms) {
  constexpr int64_t kMostParts = 16;
  return static_cast<int64_t>(
      std::bit_floor(static_cast<uint64_t>(std::clamp<int64_t>(terms / fewest_terms, 1, kMostParts))));
}

/// Adds up one vector for each tile, strictly in tile order. Tiles are computed a wave at a time; the size of
/// a wave follows the number of threads, and does not change the order of the additions.
class OrderedSum {
 public:
  OrderedSum(ThreadPool& pool, int64_t tiles, int64_t length)
      : pool_(&pool),
        tiles_(tiles),
        length_(length),
        wave_(std::min(tiles, std::max<int64_t>(pool.threads(), items_per_tile(length)))) {}

  int64_t scratch_floats() const { return wave_ * padded_floats(length_); }

  /// `compute(tile, thread, out)` writes the tile's vector. `result` must be aligned like the scratch.
  template <typename Compute>
  void run(float* result, float* scratch, const Compute& compute) const {
    const int64_t stride = padded_floats(length_);
    if (tiles_ == 0) std::fill_n(result, length_, 0.0F);
    for (int64_t first = 0; first < tiles_; first += wave_) {
      const int64_t count = std::min(wave_, tiles_ - first);
      pool_->for_each(count, [&](int64_t index, int thread) {
        compute(first + index, thread, first + index == 0 ? result : scratch + (index * stride));
      });
      if (first + count == 1) continue;
      for_ranges(*pool_, length_, 1, [=](int64_t begin, int64_t end) {
        for (int64_t index = first == 0 ? 1 : 0; index < count; ++index) {
          const float* part = scratch + (index * stride) + begin;
          add_to(result + begin, end - begin, [=](int64_t i) { return part[i]; });
        }
      });
    }
  }

 private:
  ThreadPool* pool_;
  int64_t tiles_;
  int64_t length_;
  int64_t wave_;
};

/// A sum over many items, which threads share as a few runs of them.
class SumOfItems {
 public:
  SumOfItems(ThreadPool& pool, int64_t items, int64_t length)
      : items_(items),
        parts_(items > 0 ? count_parts(items, 1) : 0),
        length_(length),
        sum_(pool, parts_, length) {}

  int64_t scratch_floats() const { return sum_.scratch_floats(); }

  /// `add(item, thread, out)` adds an item's vector. The memory is as for an OrderedSum.
  template <typename Add>
  void run(float* result, float* scratch, const Add& add) const {
    sum_.run(result, scratch, [&](int64_t part, int thread, float* out) {
      std::fill_n(out, length_, 0.0F);
      for (int64_t item = items_ * part / parts_; item < items_ * (part + 1) / parts_; ++item)
        add(item, thread, out);
    });
  }

 private:
  int64_t items_, parts_, length_;
  OrderedSum sum_;
};

}  // namespace baton::cpu
