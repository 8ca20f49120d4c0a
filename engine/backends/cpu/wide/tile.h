// The part of a product that is held in registers: a few rows, each of a few vectors. Every sum runs in the
// order of its terms.
#pragma once

#include "baton/engine/backends/cpu/wide/vector.h"

namespace baton::cpu::BATON_ISA {

inline constexpr int kMostVectors = kRegisters / 8;
inline constexpr int kMostSums = kRegisters * 3 / 4;
inline constexpr int kPanelWidth = kMostVectors * kLanes;
/// The lines of a panel in each round of a tile's loop. With few sums, the loop's own instructions count.
inline constexpr int kLinesEachRound = kLanes == 8 ? 4 : 1;

/// A packed matrix is a run of panels, each of [depth, width]. Only the last is narrower than kPanelWidth.
inline int64_t panel_width(int64_t columns_left) {
  return lesser(kPanelWidth, round_up(columns_left, kLanes));
}

inline int64_t place_in_panels(int64_t row, int64_t column, int64_t depth, int64_t columns) {
  const int64_t left = column / kPanelWidth * kPanelWidth;
  return (left * depth) + (row * panel_width(columns - left)) + (column - left);
}

/// For rows whose last vector is partly filled. Inlined, its mask would take a register from the sums.
[[gnu::noinline]] inline void copy_ragged(int64_t rows, int64_t columns, const float* from,
                                          int64_t from_stride, float* to, int64_t to_stride,
                                          bool accumulates) {
  for (int64_t at = 0; at < columns; at += kLanes) {
    const Part part(columns - at);
    for (int64_t row = 0; row < rows; ++row) {
      const Vector values = part.load(from + (row * from_stride) + at);
      float* place = to + (row * to_stride) + at;
      part.store(place, accumulates ? values + part.load(place) : values);
    }
  }
}

/// Keeps all of a line.
inline constexpr auto kWholeLine = [](Vector values) { return values; };

/// Its sums begin at zero.
template <int Rows, int Vectors>
class Tile {
 public:
  static constexpr int kWidth = Vectors * kLanes;

  Tile() {
    for_sums([](int /*row*/, int /*at*/, Vector& sum) { sum = Vector{}; });
  }

  Vector sum(int row, int vector) const { return sums_[row][vector]; }

  /// Adds `scale_of(row)` times the line at `b` to each row. `keep(vector)` gives what counts of the line.
  template <typename ScaleOf, typename Keep>
  [[gnu::always_inline]] void add_line(const ScaleOf& scale_of, const float* b, const Keep& keep) {
    Line line;
    BATON_UNROLL
    for (int v = 0; v < Vectors; ++v) line[v] = keep(load(b + (v * kLanes)));
    BATON_UNROLL
    for (int row = 0; row < Rows; ++row) {
      const Vector scale = scale_of(row);
      BATON_UNROLL
      for (int v = 0; v < Vectors; ++v) multiply_into(sums_[row][v], scale, line[v]);
    }
  }

  /// The same with `Spread(a + row * row_stride)`, for a line of a panel.
  template <auto Spread, typename Keep>
  [[gnu::always_inline]] void add_line(const float* a, int64_t row_stride, const float* b, const Keep& keep) {
    // The processor does not fetch several lines a step by itself.
    if (kWidth > 2 * kLineFloats) prefetch<kWidth>(b + (8 * kWidth));
    add_line([=](int row) { return Spread(a + (row * row_stride)); }, b, keep);
  }

  /// The same for so many whole lines. From one to the next, `a` moves by `step`.
  template <auto Spread>
  [[gnu::always_inline]] void add_lines(const float* a, int64_t row_stride, int64_t step, const float* b,
                                        int64_t lines) {
    for (; kLinesEachRound > 1 && lines >= kLinesEachRound; lines -= kLinesEachRound) {
      BATON_UNROLL
      for (int i = 0; i < kLinesEachRound; ++i, a += step, b += kWidth)
        add_line<Spread>(a, row_stride, b, kWholeLine);
    }
    for (; lines > 0; --lines, a += step, b += kWidth) add_line<Spread>(a, row_stride, b, kWholeLine);
  }

  [[gnu::always_inline]] void add_to_each_row(const float* line) {
    for_sums([=](int /*row*/, int at, Vector& sum) { sum += load(line + at); });
  }

  /// Adds `term(row, vector)` to each sum.
  template <typename Term>
  [[gnu::always_inline]] void add(const Term& term) {
    for_sums([&](int row, int at, Vector& sum) { sum += term(row, at / kLanes); });
  }

  /// Takes the sums from memory. As in write(), only the last vector of a row may be partly filled.
  [[gnu::always_inline]] void read(const float* from, int64_t stride, int64_t columns) {
    for_sums([=](int row, int at, Vector& sum) {
      sum = Part(at + kLanes < kWidth ? kLanes : columns - at).load(from + (row * stride) + at);
    });
  }

  /// Writes the sums, or adds them to what is there.
  [[gnu::always_inline]] void write(float* to, int64_t stride, int64_t columns, bool accumulates) {
    if (columns == kWidth) {
      if (accumulates) for_sums([=](int row, int at, Vector& sum) { sum += load(to + (row * stride) + at); });
      write_whole(to, stride);
    } else if constexpr (kHasMaskRegisters) {
      for_sums([=](int row, int at, Vector& sum) {
        const Part part(at + kLanes < kWidth ? kLanes : columns - at);
        float* place = to + (row * stride) + at;
        part.store(place, accumulates ? sum + part.load(place) : sum);
      });
    } else {
      std::array<float, size_t{Rows} * kWidth> whole;
      write_whole(whole.data(), kWidth);
      copy_ragged(Rows, columns, whole.data(), kWidth, to, stride, accumulates);
    }
  }

 private:
  using Line = std::array<Vector, Vectors>;

  template <typename Visit>
  [[gnu::always_inline]] void for_sums(const Visit& visit) {
    BATON_UNROLL
    for (int row = 0; row < Rows; ++row) {
      BATON_UNROLL
      for (int v = 0; v < Vectors; ++v) visit(row, v * kLanes, sums_[row][v]);
    }
  }

  [[gnu::always_inline]] void write_whole(float* to, int64_t stride) {
    for_sums([=](int row, int at, Vector& sum) { store(to + (row * stride) + at, sum); });
  }

  std::array<Line, Rows> sums_;
};

struct Run {
  int64_t first;
  int64_t end;
};

/// Calls `visit.operator()<Rows>(run)` for runs of tiles that cover the rows, if each has so many sums.
template <int Sums, typename Visit>
void for_tiles(int64_t rows, const Visit& visit) {
  // No more rows than there are registers for their addresses.
  constexpr int kMost = kMostSums / Sums > 12 ? 12 : kMostSums / Sums;
  // Eight rows are faster as two tiles of four than as six and two.
  const int64_t tall = kMost * ((rows / kMost) - (kMost == 6 && rows > kMost && rows % kMost == 2 ? 1 : 0));
  const int64_t rest = (rows - tall) % 4;
  if (tall > 0) visit.template operator()<kMost>(Run{0, tall});
  if (tall < rows - rest) visit.template operator()<4>(Run{tall, rows - rest});
  if (rest == 3) visit.template operator()<3>(Run{rows - rest, rows});
  if (rest == 2) visit.template operator()<2>(Run{rows - rest, rows});
  if (rest == 1) visit.template operator()<1>(Run{rows - rest, rows});
}

}  // namespace baton::cpu::BATON_ISA
