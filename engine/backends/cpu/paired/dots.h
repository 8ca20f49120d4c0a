// Blocks of a product in bf16 with AVX-512's dot products.
#pragma once

#include "baton/engine/backends/cpu/paired/block.h"

namespace baton::cpu::BATON_ISA {

/// AVX-512's dot product adds a word's upper term and then its lower one. So the first eight words of a group
/// hold the even terms, and the others the odd ones.
struct Dots {
  /// So that a block's squares of both factors stay in the first cache.
  static constexpr int64_t kBlockDepth = 256;
  static constexpr bool kReadsTransposed = true;

  /// How often a whole block calls fetch(): for each group of each four rows.
  static int64_t fetches(int64_t depth) { return groups_of(depth) * kSide / 4; }

  static constexpr int term_in(int half) { return (half / 16) + (2 * ((half % 16) ^ 1)); }

  static Vector add_dot(Vector sum, Vector a, Vector b) {
    return _mm512_dpbf16_ps(sum, reinterpret_cast<__m512bh>(a), reinterpret_cast<__m512bh>(b));
  }

  /// Eight vectors of results, each with a chain of even terms and one of odd terms.
  using Sums = std::array<Vector, 8>;

  /// Adds the first so many words of each chain of one group.
  template <int Vectors, bool Transposed>
  [[gnu::always_inline]] static void add_group(Sums& totals, const float* a, const float* b, int64_t b_stride,
                                               int64_t words) {
    std::array<const float*, 2> bundles = {b, b + b_stride};
    // Otherwise the compiler keeps an offset for each word on the stack, and loading those slows the loop.
    asm("" : "+r"(a), "+r"(bundles[0]), "+r"(bundles[1]));
    std::array<Sums, 2> chains{};
    const auto add_word = [&](Sums& sums, int64_t word) {
      std::array<Vector, Vectors> line;
      BATON_UNROLL
      for (int v = 0; v < Vectors; ++v) line[v] = load(bundles[v] + (word * kLanes));
      BATON_UNROLL
      for (int i = 0; i < 8; ++i) {
        const int64_t row = i / Vectors;
        const float pair = a[Transposed ? (word * kLanes) + row : (row * kLanes) + word];
        sums[i] = add_dot(sums[i], line[i % Vectors], _mm512_set1_ps(pair));
      }
    };
    BATON_UNROLL
    for (int64_t word = 0; word < words; ++word) {
      add_word(chains[0], word);
      add_word(chains[1], word + (kLanes / 2));
    }
    BATON_UNROLL
    for (int i = 0; i < 8; ++i) totals[i] += chains[0][i] + chains[1][i];
  }

  template <int Vectors, bool Transposed, bool IsWhole>
  [[gnu::noinline, gnu::flatten]] static void multiply_rows(Block& block) {
    const int64_t rows = IsWhole ? kSide : block.rows;
    const int64_t columns = IsWhole ? kSide : block.columns;
    const int64_t stride = block.out_stride;
    const int64_t whole = block.depth / kGroup * kSquare;
    // The words beyond these hold zeros.
    const int64_t last_words = ((block.depth % kGroup) + 3) / 4;
    for (int64_t top = 0; top < rows; top += 8 / Vectors) {
      const float* a = block.a + (top / kLanes * groups_of(block.depth) * kSquare) +
                       (top % kLanes * (Transposed ? 1 : kLanes));
      const auto for_results = [&](auto* first, const auto& visit) {
        auto* line = first + (top * stride);
        BATON_UNROLL
        for (int i = 0; i < 8; ++i) {
          const bool is_inside = IsWhole || top + (i / Vectors) < rows;
          visit(i, line + (i % Vectors * kLanes), Part(is_inside ? columns - (i % Vectors * kLanes) : 0));
          if (i % Vectors == Vectors - 1) line += stride;
        }
      };
      Sums totals{};
      if (block.accumulates)
        for_results(block.out, [&](int i, const float* at, Part part) { totals[i] = part.load(at); });
      if (IsWhole && block.next_out != nullptr)
        for_results(block.next_out,
                    [](int /*i*/, const float* at, Part /*part*/) { __builtin_prefetch(at, 0, 2); });
      for (int64_t at = 0; at < whole; at += kSquare) {
        add_group<Vectors, Transposed>(totals, a + at, block.b + at, block.b_stride, kLanes / 2);
        block.fetch();
      }
      if (last_words > 0) {
        add_group<Vectors, Transposed>(totals, a + whole, block.b + whole, block.b_stride, last_words);
        block.fetch();
      }
      for_results(block.out, [&](int i, float* at, Part part) { part.store(at, totals[i]); });
    }
  }

  template <bool Transposed>
  static void multiply_by_size(Block& block) {
    if (block.columns <= kLanes) return multiply_rows<1, Transposed, false>(block);
    if (block.columns < kSide || block.rows < kSide) return multiply_rows<2, Transposed, false>(block);
    multiply_rows<2, Transposed, true>(block);
  }

  static void multiply(Block& block) {
    if (block.is_a_transposed) return multiply_by_size<true>(block);
    multiply_by_size<false>(block);
  }

  static double spin() {
    constexpr int kChains = 16;
    constexpr int kRepeats = 100'000;
    std::array<Vector, kChains> sums{};
    for (int repeat = 0; repeat < kRepeats; ++repeat) {
      BATON_UNROLL
      for (int chain = 0; chain < kChains; ++chain) {
        Vector sum = add_dot(sums[chain], Vector{}, Vector{});
        asm volatile("" : "+v"(sum));
        sums[chain] = sum;
      }
    }
    return 4.0 * kLanes * kChains * kRepeats;
  }
};

}  // namespace baton::cpu::BATON_ISA
