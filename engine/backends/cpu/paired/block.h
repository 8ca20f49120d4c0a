// What both of x86's units for bf16 work on. They take two neighbouring terms from each 32-bit word.
//
// Both factors are packed in squares of 16 lines and 16 words, which is a group of 32 terms. A square of the
// second factor is [word, column]. One of the first is [row, word], or [word, row] if that factor is
// transposed and the unit can read it so. The squares of 16 lines follow each other along the depth. Sizes
// are filled up with zeros to blocks of 32 x 32 results.
#pragma once

#include "baton/engine/backends/cpu/wide/vector.h"

namespace baton::cpu::BATON_ISA {

inline constexpr int64_t kGroup = 32;
inline constexpr int64_t kSquare = int64_t{kLanes} * kLanes;
inline constexpr int64_t kSide = 32;

inline int64_t groups_of(int64_t depth) { return (depth + kGroup - 1) / kGroup; }

/// At most 32 x 32 results, over all groups.
struct Block {
  const float* a;
  bool is_a_transposed;
  const float* b;
  /// From the squares of the first 16 columns to those of the next.
  int64_t b_stride;
  int64_t rows;
  int64_t columns;
  int64_t depth;
  float* out;
  int64_t out_stride;
  bool accumulates;
  /// The results of the next block, if they are worth fetching.
  const float* next_out;
  Lookahead next_strip;
  Lookahead needed_next;

  [[gnu::always_inline]] void fetch() {
    next_strip.fetch();
    needed_next.fetch();
  }
};

}  // namespace baton::cpu::BATON_ISA
