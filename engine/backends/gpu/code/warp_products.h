// Products of small matrices on a warp's tensor cores, from tiles in shared memory. An element is a float, or
// the bits of a bf16.
#pragma once

#include "baton/engine/backends/gpu/code/attention_tiles.h"
#include "baton/engine/backends/gpu/code/reductions.h"

namespace baton::gpu {

BATON_INLINE unsigned warp_lane() { return thread_index() % kWarp; }

/// Rows of `Length` elements in shared memory, filled up with zeros.
template <typename T, int Rows, int Length>
struct Tile {
  static constexpr int kPadded = AttentionTiles::padded(Length);

  /// The whole block does this. The rows from `present` on are zero.
  BATON_INLINE void fill(const T* __restrict__ first_row, unsigned stride, int present) {
    constexpr int kWhole = 16 / sizeof(T);
    constexpr int kCount = Length % kWhole == 0 ? kWhole : 1;
    constexpr int kPacks = Rows * kPadded / kCount;
    BATON_UNROLL(8)
    for (int turn = 0; turn < (kPacks + AttentionTiles::kThreads - 1) / AttentionTiles::kThreads; ++turn) {
      const unsigned pack = (turn * AttentionTiles::kThreads) + thread_index();
      const unsigned row = pack / (kPadded / kCount);
      const unsigned column = pack % (kPadded / kCount) * kCount;
      if (kPacks % AttentionTiles::kThreads != 0 && row >= Rows) break;
      const bool exists = int(row) < present && column < Length;
      const Pack<T, kCount> values = load<kCount>(first_row + (exists ? (row * stride) + column : 0));
      store(&at[row][column], exists ? values : Pack<T, kCount>{});
    }
  }

  alignas(16) T at[Rows][AttentionTiles{0, 0, sizeof(T)}.stride(Length)];
};

/// A warp's 16 rows of sums. Of each 8 columns a lane has two neighbours, in each of two rows.
template <int Columns>
struct Sums {
  /// Calls `visit(sum, half, column)` for the lane's own. Their row is row(half).
  template <typename Visit>
  BATON_INLINE void each(Visit visit) {
    BATON_UNROLL_ALL
    for (int index = 0; index < Columns / 2; ++index)
      visit(at[index / 4][index % 4], index % 4 / 2,
            int((index / 4 * 8) + (warp_lane() % 4 * 2) + (index % 2)));
  }
  /// The same with the sum at the same place of `other`, as the second argument.
  template <typename Visit>
  BATON_INLINE void each_with(Sums& other, Visit visit) {
    BATON_UNROLL_ALL
    for (int index = 0; index < Columns / 2; ++index) {
      visit(at[index / 4][index % 4], other.at[index / 4][index % 4], index % 4 / 2,
            int((index / 4 * 8) + (warp_lane() % 4 * 2) + (index % 2)));
    }
  }

  float at[Columns / 8][4] = {};
};

/// Within the block's 64.
BATON_INLINE int row(int half) { return int((thread_index() / kWarp * 16) + (warp_lane() / 4) + (8 * half)); }

/// Gives the four lanes that share a row the result of all.
template <typename Reducer>
BATON_INLINE float across_quad(Reducer own) {
  across_row<4>(own);
  return own.value();
}

/// Floats as a tensor core takes them: their first 11 bits, and if it `Splits` the rest.
template <int Count, bool Splits>
struct Split {
  BATON_INLINE explicit Split(const float (&values)[Count]) {
    BATON_UNROLL_ALL
    for (int i = 0; i < Count; ++i) {
      // The addition takes fewer instructions than the GPU's own rounding, but may turn a NaN into zero. With
      // the rest, a NaN stays there, and an infinity becomes one.
      high[i] =
          Splits ? (std::bit_cast<unsigned>(values[i]) + 0x1000U) & 0xffffe000U : nearest_tf32(values[i]);
      low[i] = std::bit_cast<unsigned>(values[i] - std::bit_cast<float>(high[i]));
    }
  }

  unsigned high[Count];
  unsigned low[Count];
};

/// Three products in TF32 are about as exact as one in float32.
template <bool Splits>
BATON_INLINE void multiply_floats(float (&sums)[4], const Split<4, Splits>& a, const Split<2, Splits>& b) {
  if constexpr (Splits) {
    multiply_tf32(sums, a.low, b.high[0], b.high[1]);
    multiply_tf32(sums, a.high, b.low[0], b.low[1]);
  }
  multiply_tf32(sums, a.high, b.high[0], b.high[1]);
}

/// The warp's rows of `own` times the transposed `other`.
template <bool Splits, typename T, int Rows, int Length>
BATON_INLINE Sums<Rows> times_transposed(const Tile<T, AttentionTiles::kOwnRows, Length>& own,
                                         const Tile<T, Rows, Length>& other) {
  Sums<Rows> sums;
  const unsigned lane = warp_lane();
  if constexpr (sizeof(T) == 2) {
    BATON_UNROLL_ALL
    for (int depth = 0; depth < AttentionTiles::padded(Length); depth += 16) {
      unsigned a[4];
      read_matrices<false>(&own.at[(thread_index() / kWarp * 16) + (lane % 16)][depth + (lane / 16 * 8)], a);
      BATON_UNROLL_ALL
      for (int column = 0; column < Rows; column += 16) {
        unsigned b[4];
        read_matrices<false>(&other.at[column + (lane / 16 * 8) + (lane % 8)][depth + (lane / 8 % 2 * 8)], b);
        multiply_bf16(sums.at[column / 8], a, b[0], b[1]);
        multiply_bf16(sums.at[(column / 8) + 1], a, b[2], b[3]);
      }
    }
  } else {
    BATON_UNROLL(2)
    for (int depth = 0; depth < Length; depth += 8) {
      const unsigned at = depth + (lane % 4);
      const Split<4, Splits> a(
          {own.at[row(0)][at], own.at[row(1)][at], own.at[row(0)][at + 4], own.at[row(1)][at + 4]});
      BATON_UNROLL_ALL
      for (int column = 0; column < Rows; column += 8) {
        const T* theirs = other.at[column + (lane / 4)];
        multiply_floats(sums.at[column / 8], a, Split<2, Splits>({theirs[at], theirs[at + 4]}));
      }
    }
  }
  return sums;
}

/// Adds the product of the lanes' own sums with a tile.
template <bool Splits, typename T, int Rows, int Length>
BATON_INLINE void add_product(Sums<AttentionTiles::padded(Length)>& sums, const Sums<Rows>& own,
                              const Tile<T, Rows, Length>& other) {
  const unsigned lane = warp_lane();
  if constexpr (sizeof(T) == 2) {
    BATON_UNROLL_ALL
    for (int depth = 0; depth < Rows; depth += 16) {
      const auto& left = own.at[depth / 8];
      const auto& right = own.at[(depth / 8) + 1];
      const unsigned a[4] = {narrowed_pair(left[0], left[1]), narrowed_pair(left[2], left[3]),
                             narrowed_pair(right[0], right[1]), narrowed_pair(right[2], right[3])};
      BATON_UNROLL_ALL
      for (int column = 0; column < Length; column += 16) {
        unsigned b[4];
        read_matrices<true>(&other.at[depth + (lane % 16)][column + (lane / 16 * 8)], b);
        multiply_bf16(sums.at[column / 8], a, b[0], b[1]);
        multiply_bf16(sums.at[(column / 8) + 1], a, b[2], b[3]);
      }
    }
  } else {
    // A lane's two neighbours stand for places t and t + 4 of the depth, in both factors alike.
    BATON_UNROLL_ALL
    for (int depth = 0; depth < Rows; depth += 8) {
      const auto& four = own.at[depth / 8];
      const Split<4, Splits> a({four[0], four[2], four[1], four[3]});
      const unsigned at = depth + (lane % 4 * 2);
      BATON_UNROLL_ALL
      for (int column = 0; column < Length; column += 8) {
        const Split<2, Splits> b({other.at[at][column + (lane / 4)], other.at[at + 1][column + (lane / 4)]});
        multiply_floats(sums.at[column / 8], a, b);
      }
    }
  }
}

/// Writes the first `Length` columns of the block's first `present` rows, each times its half's factor.
template <int Length, typename T>
BATON_INLINE void write_sums(const Sums<AttentionTiles::padded(Length)>& sums, const float (&factors)[2],
                             T* first_row, unsigned stride, int present) {
  const auto element = [](float value) -> T {
    if constexpr (sizeof(T) == 2) return narrowed(value);
    return value;
  };
  BATON_UNROLL_ALL
  for (int index = 0; index < AttentionTiles::padded(Length) / 4; ++index) {
    const int half = index % 2;
    const unsigned column = (index / 2 * 8) + (warp_lane() % 4 * 2);
    if (row(half) >= present || column >= Length) continue;
    T* to = first_row + (row(half) * stride) + column;
    const float* two = &sums.at[index / 2][2 * half];
    const Pack<T, 2> values{{element(two[0] * factors[half]), element(two[1] * factors[half])}};
    if constexpr (Length % 2 == 0) {
      store(to, values);
    } else {
      to[0] = values.at[0];
      if (column + 1 < Length) to[1] = values.at[1];
    }
  }
}

}  // namespace baton::gpu
