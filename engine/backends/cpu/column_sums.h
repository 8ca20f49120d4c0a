// Sums down the columns of a tall matrix, as in a batch normalisation or a bias's gradient. Each tile of rows
// is summed by itself, and the tiles' results are then combined in order. So a tile can be summed as soon as
// the kernel before has written it, by any thread, and the bits stay the same.
#pragma once

#include <atomic>
#include <new>

#include "baton/engine/backends/cpu/tiling.h"

namespace baton::cpu {

/// The matrix is a kernel's first input. `Count` vectors are kept of each tile, in the kernel's scratch.
///
/// It is seen as one with longer rows, so that loops over few columns still fill the vectors. Column c of
/// this wide matrix belongs to column c % columns of the real one.
template <size_t Count>
class ColumnSums {
 public:
  ColumnSums(int64_t real_rows, int64_t real_columns, ThreadPool& pool)
      : rows(real_rows), width(real_columns), columns(real_columns), pool_(&pool) {
    constexpr int64_t kWideEnough = 128;
    for (; width < kWideEnough && rows % 2 == 0 && rows > 0; rows /= 2) width *= 2;
    // With fewer rows, the tiles' results would be a large share of the matrix.
    constexpr int64_t kFewestRows = 64;
    tile_rows_ = std::max(items_per_tile(width), kFewestRows);
  }

  int64_t tiles() const { return ceil_div(rows, tile_rows_); }
  int64_t rows_in(int64_t tile) const { return std::min(tile_rows_, rows - (tile * tile_rows_)); }
  /// The index of the tile's first element.
  int64_t start_of(int64_t tile) const { return tile * tile_rows_ * width; }

  int64_t scratch_floats(int64_t own_vectors) const { return vector_offset((tiles() * Count) + own_vectors); }
  /// Wide vectors in the scratch: a tile's results, and then those that are the kernel's own.
  float* result(const KernelCall& call, int64_t tile, int64_t index) const {
    return call.scratch_floats() + vector_offset((tile * Count) + index);
  }
  float* own_vector(const KernelCall& call, int64_t index) const { return result(call, tiles(), index); }

  /// Writes a tile's results. Each term is a function of an element and its column.
  template <typename... Terms>
  requires(sizeof...(Terms) == Count) void sum_tile(const KernelCall& call, int64_t tile,
                                                    const Terms&... terms) const {
    vectorized([terms..., width = width, stride = padded_floats(width), sums = result(call, tile, 0),
                first = start_of(tile), count = rows_in(tile)] {
      std::fill_n(sums, Count * stride, 0.0F);
      int64_t at = first;
      int64_t left = count;
      // Four rows share each load and store of the sums.
      for (; left >= 4; left -= 4, at += 4 * width) {
        BATON_SIMD
        for (int64_t c = 0; c < width; ++c) {
          add_each(sums + c, stride,
                   (terms(at + c, c) + terms(at + width + c, c)) +
                       (terms(at + (2 * width) + c, c) + terms(at + (3 * width) + c, c))...);
        }
      }
      for (; left > 0; --left, at += width) {
        BATON_SIMD
        for (int64_t c = 0; c < width; ++c) add_each(sums + c, stride, terms(at + c, c)...);
      }
    });
  }

  /// A kernel that calls `prepare(call)`, then `summarize(call, tile)` for each tile, and then
  /// `finish(call)`. The first two may be its early pass.
  template <typename Prepare, typename Summarize, typename Finish>
  Kernel kernel(Prepare prepare, Summarize summarize, Finish finish) const {
    const auto start = [*this, prepare](const KernelCall& call) {
      for (int64_t tile = 0; tile < tiles(); ++tile)
        new (missing_of(call, tile)) Counter(rows_in(tile) * width);
      prepare(call);
    };
    const auto take = [*this, summarize](const KernelCall& call, int64_t begin, int64_t end) {
      for (int64_t tile = begin / start_of(1); begin < end; ++tile) {
        const int64_t count = std::min(end, start_of(tile + 1)) - begin;
        if (missing_of(call, tile)->fetch_sub(count) == count) summarize(call, tile);
        begin += count;
      }
    };
    const auto run = [*this, prepare, summarize, finish](const KernelCall& call) {
      if (call.had_early_pass) {
        // A kernel that announced an element twice, or never, would spoil the sums in silence.
        for (int64_t tile = 0; tile < tiles(); ++tile) BATON_CHECK(*missing_of(call, tile) == 0);
      } else {
        prepare(call);
        pool_->for_each(tiles(), [&](int64_t tile, int /*thread*/) { summarize(call, tile); });
      }
      finish(call);
    };
    return {.run = run, .early_pass = {start, take}};
  }

  /// Adds `term(tile, column)` over the tiles. Each real column's total is left at the start of `wide`.
  template <typename Term>
  void add_tiles(float* wide, const Term& term) const {
    constexpr int64_t kColumnsAtOnce = 256;
    for_ranges(*pool_, ceil_div(width, kColumnsAtOnce), kColumnsAtOnce * tiles(),
               [=, width = width, tiles = tiles()](int64_t begin, int64_t end) {
                 const int64_t first = begin * kColumnsAtOnce;
                 const int64_t count = std::min(width, end * kColumnsAtOnce) - first;
                 std::fill_n(wide + first, count, 0.0F);
                 for (int64_t tile = 0; tile < tiles; ++tile)
                   add_to(wide + first, count, [=](int64_t c) { return term(tile, first + c); });
               });
    for (int64_t at = columns; at < width; at += columns)
      add_to(wide, columns, [=](int64_t c) { return wide[at + c]; });
  }
  /// One of the tiles' results, as a function of a tile and a column.
  auto results(const KernelCall& call, int64_t index) const {
    return [first = result(call, 0, index), stride = int64_t{Count} * padded_floats(width)](
               int64_t tile, int64_t column) { return first[(tile * stride) + column]; };
  }

  /// Repeats the start of each wide vector over the rest.
  void spread(std::initializer_list<float*> vectors) const {
    for (float* wide : vectors) {
      for (int64_t at = columns; at < width; at += columns) std::copy_n(wide, columns, wide + at);
    }
  }

  int64_t rows;
  int64_t width;
  int64_t columns;

 private:
  /// Of a tile's elements, those that are not written yet. Each has a line of the cache.
  using Counter = std::atomic<int64_t>;
  static constexpr int64_t kCounterFloats = padded_floats(1);

  Counter* missing_of(const KernelCall& call, int64_t tile) const {
    return reinterpret_cast<Counter*>(call.scratch_floats() + (tile * kCounterFloats));
  }
  int64_t vector_offset(int64_t index) const {
    return (tiles() * kCounterFloats) + (index * padded_floats(width));
  }

  template <typename... Floats>
  static void add_each(float* sums, int64_t stride, Floats... values) {
    ((*sums += values, sums += stride), ...);
  }

  ThreadPool* pool_;
  int64_t tile_rows_;
};

}  // namespace baton::cpu
