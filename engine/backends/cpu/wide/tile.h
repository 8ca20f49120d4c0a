// The part of a product that is held in registers: a few rows, each of a few vectors. Every sum runs in the
// order of its terms.
#pragma once

#include "baton/engine/backends/cpu/wide/vector.h"

namespace baton::cpu::BATON_ISA {

inline constexpr int kMostVectors = kRegisters / 8;
inline constexpr int kPanelWidth = kMostVectors * kLanes;

/// A packed matrix is a run of panels, each of [depth, width]. Only the last is narrower than kPanelWidth.
inline int64_t panel_width(int64_t columns_left) {
  return lesser(kPanelWidth, round_up(columns_left, kLanes));
}

inline int64_t place_in_panels(int64_t row, int64_t column, int64_t depth, int64_t columns) {
  const int64_t left = column / kPanelWidth * kPanelWidth;
  return (left * depth) + (row * panel_width(columns - left)) + (column - left);
}

/// Its last vector may be partly filled.
template <int Rows, int Vectors>
class Tile {
 public:
  static constexpr int kRows = Rows;
  static constexpr int kWidth = Vectors * kLanes;
  using Line = std::array<Vector, Vectors>;

  explicit Tile(int64_t columns) : last_(columns - (int64_t{Vectors - 1} * kLanes)) {}

  /// Into the first cache, or with 2 into the second.
  template <int Locality = 3>
  [[gnu::always_inline]] static void prefetch(const float* line) {
    BATON_UNROLL
    for (int at = 0; at < Vectors * kLanes; at += kLineFloats) __builtin_prefetch(line + at, 0, Locality);
  }

  /// Adds `a[row * stride]` times the line at `b` to each row.
  void add(const float* a, int64_t stride, const float* b) {
    Line line;
    BATON_UNROLL
    for (int v = 0; v < Vectors; ++v) line[v] = load(b + (v * kLanes));
    BATON_UNROLL
    for (int row = 0; row < Rows; ++row) {
      const Vector scale = broadcast(a[row * stride]);
      BATON_UNROLL
      for (int v = 0; v < Vectors; ++v) multiply_into(sums_[row][v], scale, line[v]);
    }
  }

  /// Writes the sums, or adds them to what is there, and starts again from zero.
  void drain(float* to, int64_t stride, bool accumulates) {
    if (last_.is_whole() && accumulates) return drain(to, stride, true, Part(kLanes));
    if (last_.is_whole()) return drain(to, stride, false, Part(kLanes));
    drain(to, stride, accumulates, last_);
  }

  /// `other` holds whole vectors, as spill() leaves them.
  void add(const float* other) {
    BATON_UNROLL
    for (int row = 0; row < Rows; ++row) {
      BATON_UNROLL
      for (int v = 0; v < Vectors; ++v) sums_[row][v] += load(other + (((row * Vectors) + v) * kLanes));
    }
  }

  void spill(float* to) {
    BATON_UNROLL
    for (int row = 0; row < Rows; ++row) {
      BATON_UNROLL
      for (int v = 0; v < Vectors; ++v) {
        store(to + (((row * Vectors) + v) * kLanes), sums_[row][v]);
        sums_[row][v] = Vector{};
      }
    }
  }

 private:
  [[gnu::always_inline]] void drain(float* to, int64_t stride, bool accumulates, Part last) {
    BATON_UNROLL
    for (int row = 0; row < Rows; ++row, to += stride) {
      BATON_UNROLL
      for (int v = 0; v < Vectors; ++v) {
        const Part part = v + 1 < Vectors ? Part(kLanes) : last;
        float* at = to + (v * kLanes);
        part.store(at, accumulates ? sums_[row][v] + part.load(at) : sums_[row][v]);
        sums_[row][v] = Vector{};
      }
    }
  }

  std::array<Line, Rows> sums_{};
  Part last_;
};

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
  if (rows - row == 3) visit.template operator()<Tile<3, Vectors>>(row);
  if (rows - row == 2) visit.template operator()<Tile<2, Vectors>>(row);
  if (rows - row == 1) visit.template operator()<Tile<1, Vectors>>(row);
}

}  // namespace baton::cpu::BATON_ISA
