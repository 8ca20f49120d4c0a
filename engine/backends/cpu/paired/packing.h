// Rounds a matrix to bf16, into the squares that block.h describes.
#pragma once

#include "baton/engine/backends/cpu/paired/block.h"

namespace baton::cpu::BATON_ISA {

using Halves = std::uint16_t __attribute__((vector_size(64)));

template <auto Choose, int... I>
constexpr Halves halves_of(std::integer_sequence<int, I...> /*places*/) {
  return Halves{static_cast<std::uint16_t>(Choose(I))...};
}

/// Rounds 32 values as round_to_bf16() does. Half i of the result is number Choose(i) of them.
template <auto Choose>
Vector to_words(Vector first, Vector second) {
  auto halves = reinterpret_cast<__m512i>(_mm512_cvtne2ps_pbh(second, first));
  const __mmask32 is_kept =
      _mm512_cmpge_epu16_mask(halves & _mm512_set1_epi16(0x7fff), _mm512_set1_epi16(0x2380));
  if constexpr (Choose(1) == 1) {
    return reinterpret_cast<Vector>(_mm512_maskz_mov_epi16(is_kept, halves));
  } else {
    constexpr Halves kOrder = halves_of<Choose>(std::make_integer_sequence<int, 32>{});
    return reinterpret_cast<Vector>(
        _mm512_permutexvar_epi16(reinterpret_cast<__m512i>(kOrder), _mm512_maskz_mov_epi16(is_kept, halves)));
  }
}

/// For to_words(): the two vectors' lanes in turn.
constexpr int interleaved(int half) { return (half / 2) + (half % 2 * kLanes); }

/// Whether the unit wants the transpose of the square that read_square() gives.
template <typename Unit>
constexpr bool turns_square(bool is_along, bool is_first_factor) {
  return is_first_factor ? !is_along && !Unit::kReadsTransposed : is_along;
}

template <bool Turns>
[[gnu::always_inline]] inline void write_square(Square& square, float* to) {
  if constexpr (Turns) transpose_square(square);
  BATON_UNROLL
  for (int i = 0; i < kLanes; ++i) store(to + (i * kLanes), square[i]);
}

/// A factor as `count` lines of `depth` terms.
struct Lines {
  const float* data;
  int64_t stride;
  /// Whether a line's terms are neighbours in memory.
  bool is_along;
  int64_t count;
  int64_t depth;
};

/// The square from line `first` and term `start` on: [line, word] if the lines are along, else [word, line].
template <typename Unit, bool IsAlong, bool IsWhole>
[[gnu::always_inline]] inline void read_square(const Lines& lines, int64_t first, int64_t start,
                                               Square& square) {
  const int64_t stride = lines.stride;
  const int64_t count = IsWhole ? kLanes : lines.count - first;
  const int64_t depth = IsWhole ? kGroup : lines.depth - start;
  const float* from = lines.data + (IsAlong ? (first * stride) + start : (start * stride) + first);
  BATON_UNROLL
  for (int i = 0; i < kLanes; ++i) {
    if constexpr (IsAlong) {
      const float* line = from + (i * stride);
      square[i] = i < count ? to_words<Unit::term_in>(Part(depth).load(line),
                                                      Part(depth - kLanes).load(line + kLanes))
                            : Vector{};
    } else {
      const auto term = [&](int index) {
        return index < depth ? Part(count).load(from + (index * stride)) : Vector{};
      };
      square[i] = to_words<interleaved>(term(Unit::term_in(2 * i)), term(Unit::term_in((2 * i) + 1)));
    }
  }
}

template <typename Unit, bool IsAlong, bool IsFirstFactor>
[[gnu::noinline, gnu::flatten]] void pack_square(const Lines& lines, int64_t first, int64_t start,
                                                 float* to) {
  Square square;
  if (first + kLanes <= lines.count && start + kGroup <= lines.depth) {
    read_square<Unit, IsAlong, true>(lines, first, start, square);
  } else {
    read_square<Unit, IsAlong, false>(lines, first, start, square);
  }
  write_square<turns_square<Unit>(IsAlong, IsFirstFactor)>(square, to);
}

// Either way, it follows the memory that it reads. The first factor has been fetched by the blocks before.
template <typename Unit, bool IsFirstFactor>
void pack_lines(const Lines& lines, float* to) {
  const int64_t groups = groups_of(lines.depth);
  const int64_t bundles = round_up(lines.count, kSide) / kLanes;
  for (int64_t outer = 0; outer < (lines.is_along ? bundles : groups); ++outer) {
    for (int64_t inner = 0; inner < (lines.is_along ? groups : bundles); ++inner) {
      const int64_t first = (lines.is_along ? outer : inner) * kLanes;
      const int64_t start = (lines.is_along ? inner : outer) * kGroup;
      float* square = to + (((first / kLanes * groups) + (start / kGroup)) * kSquare);
      for (int64_t i = 0; !IsFirstFactor && i < kGroup; ++i) {
        __builtin_prefetch(lines.data + (lines.is_along ? ((first + kLanes + (i / 2)) * lines.stride) +
                                                              start + (i % 2 * kLanes)
                                                        : ((start + kGroup + i) * lines.stride) + first),
                           0, 2);
      }
      if (lines.is_along) {
        pack_square<Unit, true, IsFirstFactor>(lines, first, start, square);
      } else {
        pack_square<Unit, false, IsFirstFactor>(lines, first, start, square);
      }
    }
  }
}

}  // namespace baton::cpu::BATON_ISA
