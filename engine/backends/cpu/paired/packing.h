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

/// Whether the unit wants the transpose of the square as the factor's memory gives it.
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

inline void turn_squares(float* squares, int64_t count) {
  for (; count > 0; --count, squares += kSquare) {
    Square square;
    BATON_UNROLL
    for (int i = 0; i < kLanes; ++i) square[i] = load(squares + (i * kLanes));
    write_square<true>(square, squares);
  }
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

/// Reads each line from its start to its end, which the processor foresees. That gives squares of [line,
/// word].
template <typename Unit, bool Turns>
[[gnu::noinline, gnu::flatten]] void pack_along(const Lines lines, float* to) {
  const int64_t groups = groups_of(lines.depth);
  const int64_t whole = lines.depth / kGroup;
  const int64_t rest = lines.depth % kGroup;
  for (int64_t first = 0; first < round_up(lines.count, kSide); first += kLanes, to += groups * kSquare) {
    for (int64_t line = 0; line < kLanes; ++line) {
      const float* from = lines.data + ((first + line) * lines.stride);
      float* words = to + (line * kLanes);
      if (first + line >= lines.count) {
        for (int64_t group = 0; group < groups; ++group) store(words + (group * kSquare), Vector{});
        continue;
      }
      for (int64_t group = 0; group < whole; ++group, from += kGroup, words += kSquare) {
        store(words, to_words<Unit::term_in>(load(from), load(from + kLanes)));
      }
      if (rest > 0)
        store(words, to_words<Unit::term_in>(Part(rest).load(from), Part(rest - kLanes).load(from + kLanes)));
    }
    if constexpr (Turns) turn_squares(to, groups);
  }
}

/// Reads the two terms of a word from the first line to the last. That gives squares of [word, line].
template <typename Unit, bool Turns>
[[gnu::noinline, gnu::flatten]] void pack_across(const Lines lines, float* to) {
  const int64_t groups = groups_of(lines.depth);
  const int64_t end = round_up(lines.count, kSide);
  for (int64_t word = 0; word < groups * kLanes; ++word) {
    const int64_t start = word / kLanes * kGroup;
    const int64_t lower = start + Unit::term_in(2 * static_cast<int>(word % kLanes));
    const int64_t upper = start + Unit::term_in((2 * static_cast<int>(word % kLanes)) + 1);
    const float* lowers = lines.data + (lower * lines.stride);
    const float* uppers = lines.data + (upper * lines.stride);
    float* words = to + (word * kLanes);
    const int64_t whole = greater(lower, upper) < lines.depth ? lines.count / kLanes * kLanes : 0;
    int64_t line = 0;
    for (; line < whole; line += kLanes, words += groups * kSquare) {
      store(words, to_words<interleaved>(load(lowers + line), load(uppers + line)));
    }
    for (; line < end; line += kLanes, words += groups * kSquare) {
      store(words,
            to_words<interleaved>(Part(lower < lines.depth ? lines.count - line : 0).load(lowers + line),
                                  Part(upper < lines.depth ? lines.count - line : 0).load(uppers + line)));
    }
  }
  if constexpr (Turns) turn_squares(to, groups * end / kLanes);
}

template <typename Unit, bool IsFirstFactor>
void pack_lines(const Lines& lines, float* to) {
  if (lines.is_along) return pack_along<Unit, turns_square<Unit>(true, IsFirstFactor)>(lines, to);
  pack_across<Unit, turns_square<Unit>(false, IsFirstFactor)>(lines, to);
}

}  // namespace baton::cpu::BATON_ISA
