// Products in bf16 with float32 instructions.
//
// Each result has an even and an odd chain, which end after every 32 terms. Putting one aside while the other
// runs would cost a fifth of the time. So a tile holds both, and their total: neighbouring lanes take
// neighbouring terms, and a row has two vectors for each vector of results. For columns c and d, and terms 0
// and 1, a line of a panel is
//
//   first vector:  b[0, c]  b[1, d] ...
//   second vector: b[0, d]  b[1, c] ...
//
// The first, plus the second with its neighbours swapped, joins the chains in the order of the columns.
#include "baton/engine/backends/cpu/wide/strips.h"

namespace baton::cpu::BATON_ISA {
namespace {

constexpr int64_t kGroup = 32;
constexpr int kPairsEachRound = kLinesEachRound > 1 ? kGroup / 2 : 1;
constexpr int64_t kWidth = kPanelWidth / 2;
/// A transposed band is copied as [pair of terms, row, 2].
constexpr int64_t kPairStride = 2 * kBandRows;

Vector spread_pair(const float* from) {
  using Pairs = double __attribute__((vector_size(sizeof(Vector))));
  double pair = 0;
  __builtin_memcpy(&pair, from, sizeof(pair));
  return [=]<int... I>(std::integer_sequence<int, I...>) {
    return reinterpret_cast<Vector>(Pairs{(static_cast<void>(I), pair)...});
  }
  (std::make_integer_sequence<int, kLanes / 2>{});
}

Vector swap_neighbours(Vector values) {
  return shuffle<[](int lane) { return lane ^ 1; }>(values, values, LaneIndices{});
}

/// The even lanes of one, and the odd lanes of the other.
Vector alternate(Vector even, Vector odd) {
  return shuffle<[](int lane) { return lane + (lane % 2 * kLanes); }>(even, odd, LaneIndices{});
}

/// Writes the two vectors that two terms of a vector of columns have in a line.
void store_pair(float* to, Vector even, Vector odd) {
  even = round_to_bf16(even);
  odd = round_to_bf16(odd);
  store(to, alternate(even, odd));
  store(to + kLanes, swap_neighbours(alternate(odd, even)));
}

void copy_rows(MatrixView a, int64_t rows, int64_t depth, float* to) {
  const int64_t whole = depth / kLanes * kLanes;
  for (int64_t row = 0; row < rows; ++row, a.data += a.stride, to += kStripStride) {
#pragma GCC unroll 4
    for (int64_t at = 0; at < whole; at += kLanes) store(to + at, round_to_bf16(load(a.data + at)));
    if (whole < depth) store(to + whole, round_to_bf16(Part(depth - whole).load(a.data + whole)));
  }
}

void copy_transposed(MatrixView a, int64_t rows, int64_t depth, float* to) {
  for (int64_t term = 0; term < depth; term += 2, a.data += 2 * a.stride, to += kPairStride) {
    const auto copy = [&](int64_t top, Part even_rows, Part odd_rows) {
      const Vector even = round_to_bf16(even_rows.load(a.data + top));
      const Vector odd = round_to_bf16(odd_rows.load(a.data + a.stride + top));
      store(to + (2 * top), interleave_low(even, odd));
      store(to + (2 * top) + kLanes, interleave_high(even, odd));
    };
    const bool has_odd = term + 1 < depth;
    if (has_odd && rows == kBandRows) {
      BATON_UNROLL
      for (int top = 0; top < kBandRows; top += kLanes) copy(top, Part(kLanes), Part(kLanes));
      continue;
    }
    for (int64_t top = 0; top < rows; top += kLanes)
      copy(top, Part(rows - top), Part(has_odd ? rows - top : 0));
  }
}

struct InBf16 {
  static constexpr int kChainsEach = 2;
  static constexpr int kSumsEach = 3;
  static constexpr int64_t kTermsEach = kGroup;

  static int64_t column_floats(int64_t depth) { return bf16_column_floats(depth); }

  /// It is always rounded into a copy, in which a lone last term has a zero beside it.
  static Band band(const PanelProduct& product, int64_t first, int64_t rows) {
    const MatrixView a = from_row(product.a, first);
    if (a.transposed) {
      copy_transposed(a, rows, product.depth, product.scratch);
      return {{product.scratch, kPairStride, true}, 2 * kStripRows};
    }
    copy_rows(a, rows, product.depth, product.scratch);
    return {{product.scratch, kStripStride}, kStripRows * kStripStride};
  }

  template <int Rows, int Vectors, bool Transposed>
  [[gnu::always_inline]] static void multiply(TileTask& task, const float* strip, int64_t top, const float* b,
                                              float* out) {
    using Chains = Tile<Rows, 2 * Vectors>;
    constexpr int64_t kRowStride = Transposed ? 2 : kStripStride;
    constexpr int64_t kStep = Transposed ? kPairStride : 2;
    const float* a = strip + (top * kRowStride);
    Tile<Rows, Vectors> totals;
    if (task.accumulates) totals.read(out, task.out_stride, task.columns);
    const auto join = [&](const Chains& chains) {
      totals.add([&](int row, int v) {
        return chains.sum(row, 2 * v) + swap_neighbours(chains.sum(row, (2 * v) + 1));
      });
    };
    int64_t left = task.depth;
    int64_t next_turn = left;
    const auto look_ahead = [&] {
      if (left > next_turn) return;
      task.look_ahead();
      next_turn -= task.turn;
    };
    for (; left >= kGroup; left -= kGroup) {
      look_ahead();
      Chains chains;
      for (int round = 0; round < kGroup / 2 / kPairsEachRound; ++round) {
        BATON_UNROLL
        for (int pair = 0; pair < kPairsEachRound; ++pair, a += kStep, b += Chains::kWidth) {
          // A low tile takes its lines faster than the processor fetches them by itself.
          if (Chains::kWidth == kLineFloats) prefetch<kLineFloats>(b + (16 * kLineFloats));
          chains.template add_line<spread_pair>(a, kRowStride, b, kWholeLine);
        }
      }
      join(chains);
    }
    if (left > 0) {
      look_ahead();
      Chains chains;
      const int64_t pairs = left / 2;
      chains.template add_lines<spread_pair>(a, kRowStride, kStep, b, pairs);
      // The panel may go on, with values that even a zero would not cancel.
      if (left % 2 != 0)
        chains.template add_line<spread_pair>(a + (pairs * kStep), kRowStride, b + (pairs * Chains::kWidth),
                                              [](Vector line) { return alternate(line, Vector{}); });
      join(chains);
    }
    totals.write(out, opaque(task.out_stride), task.columns, false);
  }
};

/// Where a vector of columns lies among the panels, and the floats from one of its pairs to the next.
struct Place {
  Place(float* panels, int64_t column, int64_t depth, int64_t columns) {
    const int64_t left = column / kWidth * kWidth;
    step = 2 * (kWidth == kLanes ? kWidth : lesser(kWidth, round_up(columns - left, kLanes)));
    first = panels + (left * bf16_column_floats(depth)) + (2 * (column - left));
  }

  float* at(int64_t pair) const { return first + (pair * step); }

  float* first;
  int64_t step;
};

[[gnu::flatten]] void pack_transposed(MatrixView b, int64_t depth, int64_t columns, float* panels) {
  for (int64_t left = 0; left < columns; left += kLanes) {
    const Place place(panels, left, depth, columns);
    const auto pack = [&](int64_t top, int64_t width, int64_t height) {
      const float* from = b.data + (left * b.stride) + top;
      Square terms;
      if (width == kLanes && height == kLanes) {
        BATON_UNROLL
        for (int i = 0; i < kLanes; ++i) {
          if (top % kLineFloats == 0) prefetch<1, 2>(from + ((kLanes + i) * b.stride));
        }
        terms = load_transposed(from, opaque(b.stride));
      } else {
        BATON_UNROLL
        for (int i = 0; i < kLanes; ++i)
          terms[i] = i < width ? Part(height).load(from + (i * b.stride)) : Vector{};
        transpose_square(terms);
      }
      BATON_UNROLL
      for (int i = 0; i < kLanes; i += 2) {
        if (i < height) store_pair(place.at((top / 2) + (i / 2)), terms[i], terms[i + 1]);
      }
    };
    int64_t top = 0;
    for (; left + kLanes <= columns && top + kLanes <= depth; top += kLanes) pack(top, kLanes, kLanes);
    for (; top < depth; top += kLanes) pack(top, columns - left, depth - top);
  }
}

[[gnu::flatten]] void pack_rows(MatrixView b, int64_t depth, int64_t columns, float* panels) {
  for (int64_t top = 0; top < depth; top += kPackedRowsAtOnce) {
    const auto pack = [&](int64_t left, Part part, int64_t height) {
      const Place place(panels, left, depth, columns);
      const float* from = b.data + (top * b.stride) + left;
      BATON_UNROLL
      for (int i = 0; i < kPackedRowsAtOnce; i += 2, from += 2 * b.stride) {
        if (i >= height) break;
        if (left % kLineFloats == 0) {
          __builtin_prefetch(from + (kPackedRowsAtOnce * b.stride), 0, 2);
          __builtin_prefetch(from + ((kPackedRowsAtOnce + 1) * b.stride), 0, 2);
        }
        store_pair(place.at((top / 2) + (i / 2)), part.load(from),
                   i + 1 < height ? part.load(from + b.stride) : Vector{});
      }
    };
    int64_t left = 0;
    for (; top + kPackedRowsAtOnce <= depth && left + kLanes <= columns; left += kLanes)
      pack(left, Part(kLanes), kPackedRowsAtOnce);
    for (; left < columns; left += kLanes) pack(left, Part(columns - left), depth - top);
  }
}

}  // namespace

int64_t bf16_block(int64_t depth) { return even_part(depth, Multiplier::kLongestBlock, kGroup); }
int64_t bf16_column_floats(int64_t depth) { return round_up(depth, 2); }

void pack_bf16(MatrixView b, int64_t depth, int64_t columns, float* panels) {
  (b.transposed ? pack_transposed : pack_rows)(b, depth, columns, panels);
}

void multiply_bf16(const PanelProduct& task) { multiply_by_strips<InBf16>(task); }

}  // namespace baton::cpu::BATON_ISA
