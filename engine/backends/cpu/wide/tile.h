// The part of a product that is held in registers: a few rows, each of a few vectors. Every sum runs in the
// order of its terms.
#pragma once

#include "baton/engine/backends/cpu/wide/vector.h"

namespace baton::cpu::BATON_ISA {

/// In a line of the cache.
inline constexpr int kLineFloats = 16;
inline constexpr int kMostVectors = kRegisters / 8;
inline constexpr int kPanelWidth = kMostVectors * kLanes;

/// Its last vector may be partly filled.
template <int Rows, int Vectors>
class Tile {
 public:
  static constexpr int kRows = Rows;
  using Line = std::array<Vector, Vectors>;

  explicit Tile(int64_t columns) : last_(columns - (int64_t{Vectors - 1} * kLanes)) {}

  Line read(const float* from) const {
    Line line;
    BATON_UNROLL
    for (int v = 0; v < Vectors; ++v)
      line[v] = v + 1 < Vectors ? load(from + (v * kLanes)) : last_.load(from + (v * kLanes));
    return line;
  }

  [[gnu::always_inline]] static void prefetch(const float* line) {
    BATON_UNROLL
    for (int at = 0; at < Vectors * kLanes; at += kLineFloats) __builtin_prefetch(line + at);
  }

  /// Adds `factor(row)` times the line to each row.
  template <typename Factor>
  void add(const Factor& factor, const Line& line) {
    BATON_UNROLL
    for (int row = 0; row < Rows; ++row) {
      const Vector scale = broadcast(factor(row));
      BATON_UNROLL
      for (int v = 0; v < Vectors; ++v) sums_[row][v] = multiply_add(scale, line[v], sums_[row][v]);
    }
  }

  void add_products(int row, const Line& a, const Line& b) {
    BATON_UNROLL
    for (int v = 0; v < Vectors; ++v) sums_[row][v] = multiply_add(a[v], b[v], sums_[row][v]);
  }

  /// `addend` may be null, or `to` itself.
  void write(int row, float* to, const float* addend) const {
    Line line = sums_[row];
    if (addend != nullptr) {
      const Line more = read(addend);
      BATON_UNROLL
      for (int v = 0; v < Vectors; ++v) line[v] += more[v];
    }
    BATON_UNROLL
    for (int v = 0; v + 1 < Vectors; ++v) store(to + (v * kLanes), line[v]);
    last_.store(to + ((Vectors - 1) * kLanes), line[Vectors - 1]);
  }

 private:
  std::array<Line, Rows> sums_{};
  Part last_;
};

/// Calls `visit.operator()<Vectors>(first, count)` for panels of columns, as equal in width as they can be.
template <typename Visit>
void for_panels(int64_t columns, const Visit& visit) {
  for (int64_t first = 0; first < columns;) {
    const int64_t left = (columns - first + kLanes - 1) / kLanes;
    const int64_t panels = (left + kMostVectors - 1) / kMostVectors;
    const int64_t vectors = (left + panels - 1) / panels;
    const int64_t count = lesser(vectors * kLanes, columns - first);
    [&]<int... I>(std::integer_sequence<int, I...>) {
      ((vectors == I + 1 ? visit.template operator()<I + 1>(first, count) : void()), ...);
    }
    (std::make_integer_sequence<int, kMostVectors>{});
    first += count;
  }
}

/// Calls `visit.operator()<Tile>(first_row)` for tiles that cover the rows.
template <int Vectors, typename Visit>
void for_tiles(int64_t rows, const Visit& visit) {
  // Three quarters of the registers, and no more rows than there are registers for their addresses.
  constexpr int kFitting = kRegisters * 3 / 4 / Vectors;
  constexpr int kMost = kFitting > 12 ? 12 : kFitting;
  int64_t row = 0;
  for (; row + kMost <= rows && (rows - row >= 2 * kMost || (rows - row) % 4 != 0 || kMost % 4 == 0);
       row += kMost)
    visit.template operator()<Tile<kMost, Vectors>>(row);
  for (; row + 4 <= rows; row += 4) visit.template operator()<Tile<4, Vectors>>(row);
  for (; row < rows; ++row) visit.template operator()<Tile<1, Vectors>>(row);
}

}  // namespace baton::cpu::BATON_ISA
