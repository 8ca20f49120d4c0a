// The products at Winograd's points. They have few terms and their operands are in the cache, so they skip
// the strips of a large product. The maps, which the transforms would wait for, are fetched meanwhile.
#pragma once

#include "baton/engine/backends/cpu/wide/tile.h"

namespace baton::cpu::BATON_ISA {

/// Fetches several regions, one after another, a few lines between each two tiles of registers. Unlike a
/// Lookahead it may make a call, which within a tile would spill the sums.
class FetchQueue {
 public:
  /// A run must be whole lines.
  void add(const Region& region) {
    if (region.runs <= 0) return;
    const bool has_gaps = region.length != region.stride;
    regions_[count_++] = has_gaps ? region : Region{region.data, 1, region.runs * region.length};
    floats_ += region.runs * region.length;
  }
  /// After the last add().
  void spread_over(int64_t turns) { each_ = round_up((floats_ + turns - 1) / turns, kLineFloats); }

  [[gnu::always_inline]] void fetch() {
    if (end_ - at_ < each_) [[unlikely]]
      return fetch_across_runs();
    for (const float* last = at_ + each_; at_ < last; at_ += kLineFloats) prefetch<1, 2>(at_);
  }

 private:
  [[gnu::noinline]] void fetch_across_runs() {
    for (int64_t left = each_; left > 0; left -= kLineFloats, at_ += kLineFloats) {
      if (at_ == end_ && next_ == count_) {
        each_ = 0;
        return;
      }
      if (at_ == end_) {
        Region& region = regions_[next_];
        at_ = std::exchange(region.data, region.data + region.stride);
        end_ = at_ + region.length;
        if (--region.runs == 0) ++next_;
      }
      prefetch<1, 2>(at_);
    }
  }

  /// Enough for inputs, weights, outputs and their companions.
  std::array<Region, 3 + Companions::kMost> regions_;
  int count_ = 0;
  int next_ = 0;
  int64_t floats_ = 0;
  int64_t each_ = 0;
  const float* at_ = nullptr;
  const float* end_ = nullptr;
};

/// The second factor is in panels of one width, which is whole vectors.
struct PointProduct {
  const float* a;
  int64_t a_stride;
  const float* panels;
  int64_t panel_stride;
  int64_t columns;
  int64_t depth;
  float* out;
  bool accumulates;
};

/// How often multiply_point() asks its queue to fetch for so many results, or a little less.
inline int64_t turns_of(int64_t rows, int64_t columns) {
  constexpr int64_t kResults = int64_t{kMostSums} * kLanes;
  return greater(1, rows * columns / kResults);
}

template <int Rows, int Vectors, bool Transposed>
[[gnu::noinline, gnu::flatten]] void multiply_point_tiles(const PointProduct& product, Run rows,
                                                          FetchQueue& queue) {
  constexpr int kWidth = Vectors * kLanes;
  for (int64_t top = rows.first; top < rows.end; top += Rows) {
    const float* panel = product.panels;
    for (int64_t left = 0; left < product.columns; left += kWidth, panel += product.panel_stride) {
      queue.fetch();
      const int64_t row_stride = Transposed ? 1 : product.a_stride;
      Tile<Rows, Vectors> tile;
      tile.template add_lines<spread>(product.a + (top * row_stride), row_stride,
                                      Transposed ? product.a_stride : 1, panel, product.depth);
      tile.write(product.out + (top * product.columns) + left, opaque(product.columns), kWidth,
                 product.accumulates);
    }
  }
}

/// For some rows of the result.
template <bool Transposed, int Vectors = kMostVectors>
void multiply_point(const PointProduct& product, Run rows, FetchQueue& queue) {
  if constexpr (Vectors * kLanes > kLineFloats) {
    if (product.columns < Vectors * kLanes)
      return multiply_point<Transposed, Vectors - 1>(product, rows, queue);
  }
  for_tiles<Vectors>(rows.end - rows.first, [&]<int Rows>(Run own) {
    multiply_point_tiles<Rows, Vectors, Transposed>(product, {rows.first + own.first, rows.first + own.end},
                                                    queue);
  });
}

}  // namespace baton::cpu::BATON_ISA
