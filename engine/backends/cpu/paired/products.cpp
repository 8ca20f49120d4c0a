// Products in bf16 with x86's own instructions, which take two neighbouring terms from each 32-bit word.
//
// Both factors are packed in squares of 16 lines and 16 words, which is a group of 32 terms. A square of the
// first factor is [row, word], and one of the second [word, column]. The squares of 16 lines follow each
// other along the depth. Sizes are filled up with zeros to blocks of 32 x 32 results.
#include "baton/engine/backends/cpu/wide/vector.h"

namespace baton::cpu::BATON_ISA {
namespace {

constexpr int64_t kGroup = 32;
constexpr int64_t kSquare = int64_t{kLanes} * kLanes;
constexpr int64_t kSide = 32;
constexpr int64_t kBlockDepth = Multiplier::kLongestBf16Block;
static_assert(kSide * kBlockDepth / 2 <= PanelProduct::kScratchFloats);

int64_t groups_of(int64_t depth) { return (depth + kGroup - 1) / kGroup; }
int64_t paired_block(int64_t depth) { return even_part(depth, kBlockDepth, kGroup); }
int64_t paired_column_floats(int64_t depth) { return groups_of(depth) * kLanes; }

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

/// One block of 32 x 32 results, over all groups.
struct Block {
  const float* a;
  const float* b;
  /// From the squares of the first 16 columns to those of the next.
  int64_t b_stride;
  int64_t groups;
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

/// AMX keeps the even and the odd terms apart by itself.
struct Tiles {
  static constexpr int term_in(int half) { return half; }

  Tiles() {
    alignas(64) static constexpr auto kShapes = [] {
      std::array<std::uint8_t, 64> bytes{1};
      for (int tile = 0; tile < 8; ++tile) {
        bytes[16 + (2 * tile)] = 64;  // bytes in a row
        bytes[48 + tile] = kLanes;    // rows
      }
      return bytes;
    }();
    asm volatile("ldtilecfg %0" : : "m"(kShapes));
  }
  ~Tiles() { _tile_release(); }
  Tiles(const Tiles&) = delete;
  Tiles& operator=(const Tiles&) = delete;

  static void multiply(Block& block) {
    // The compiler does not know that tiles read and write memory.
    asm volatile("" : : : "memory");
    float* const upper = block.out;
    float* const lower = upper + (kLanes * block.out_stride);
    const auto stride = static_cast<int64_t>(block.out_stride * sizeof(float));
    if (block.accumulates) {
      _tile_loadd(0, upper, stride);
      _tile_loadd(1, upper + kLanes, stride);
      _tile_loadd(2, lower, stride);
      _tile_loadd(3, lower + kLanes, stride);
    } else {
      _tile_zero(0);
      _tile_zero(1);
      _tile_zero(2);
      _tile_zero(3);
    }
    // In registers: a tile is not loaded until all earlier stores are done.
    Block own = block;
    const int64_t end = own.groups * kSquare;
    const float* next = own.next_out;
    const int64_t rows = next == nullptr ? 0 : (kSide + own.groups - 1) / own.groups;
    for (int64_t at = 0; at < end; at += kSquare) {
      _tile_loadd(4, own.a + at, 64);
      _tile_stream_loadd(6, own.b + at, 64);
      _tile_dpbf16ps(0, 4, 6);
      _tile_stream_loadd(7, own.b + own.b_stride + at, 64);
      _tile_dpbf16ps(1, 4, 7);
      _tile_loadd(5, own.a + end + at, 64);
      _tile_dpbf16ps(2, 5, 6);
      _tile_dpbf16ps(3, 5, 7);
      own.fetch();
      for (const float* last = next + (rows * own.out_stride); next != last; next += own.out_stride) {
        __builtin_prefetch(next, 0, 2);
        __builtin_prefetch(next + kLanes, 0, 2);
      }
    }
    block = own;
    _tile_stored(0, upper, stride);
    _tile_stored(1, upper + kLanes, stride);
    _tile_stored(2, lower, stride);
    _tile_stored(3, lower + kLanes, stride);
    asm volatile("" : : : "memory");
  }

  static double spin() {
    constexpr int kRepeats = 10'000;
    const Tiles tiles;
    for (int repeat = 0; repeat < kRepeats; ++repeat) {
      _tile_dpbf16ps(0, 4, 6);
      _tile_dpbf16ps(1, 4, 7);
      _tile_dpbf16ps(2, 5, 6);
      _tile_dpbf16ps(3, 5, 7);
    }
    return 2.0 * kSide * kSide * kGroup * kRepeats;
  }
};

/// AVX-512's dot product adds a word's upper term and then its lower one. So the first eight words of a group
/// hold the even terms, and the others the odd ones.
struct Dots {
  static constexpr int term_in(int half) { return (half / 16) + (2 * ((half % 16) ^ 1)); }

  static Vector add_dot(Vector sum, Vector a, Vector b) {
    return _mm512_dpbf16_ps(sum, reinterpret_cast<__m512bh>(a), reinterpret_cast<__m512bh>(b));
  }

  static void multiply(Block& block) {
    constexpr int kRows = 4;
    using Sums = std::array<Vector, 2 * kRows>;
    for (int64_t top = 0; top < kSide; top += kRows) {
      const float* a = block.a + (top / kLanes * block.groups * kSquare) + (top % kLanes * kLanes);
      const auto place = [&](int i) {
        return block.out + ((top + (i / 2)) * block.out_stride) + (i % 2 * kLanes);
      };
      Sums totals;
      BATON_UNROLL
      for (int i = 0; i < 2 * kRows; ++i) totals[i] = block.accumulates ? load(place(i)) : Vector{};
      for (int64_t at = 0; at < block.groups * kSquare; at += kSquare) {
        std::array<Sums, 2> chains{};
        BATON_UNROLL
        for (int step = 0; step < kLanes; ++step) {
          const int word = (step / 2) + (step % 2 * kLanes / 2);
          const float* b = block.b + at + (word * kLanes);
          const std::array line = {load(b), load(b + block.b_stride)};
          Sums& sums = chains[step % 2];
          BATON_UNROLL
          for (int i = 0; i < 2 * kRows; ++i)
            sums[i] = add_dot(sums[i], line[i % 2], _mm512_set1_ps(a[at + (i / 2 * kLanes) + word]));
        }
        BATON_UNROLL
        for (int i = 0; i < 2 * kRows; ++i) totals[i] += chains[0][i] + chains[1][i];
        if (top == 0) block.fetch();
      }
      BATON_UNROLL
      for (int i = 0; i < 2 * kRows; ++i) store(place(i), totals[i]);
    }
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
      constexpr auto kInterleaved = [](int half) { return (half / 2) + (half % 2 * kLanes); };
      square[i] = to_words<kInterleaved>(term(Unit::term_in(2 * i)), term(Unit::term_in((2 * i) + 1)));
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
  if (IsAlong != IsFirstFactor) transpose_square(square);
  BATON_UNROLL
  for (int i = 0; i < kLanes; ++i) store(to + (i * kLanes), square[i]);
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

template <typename Unit>
void pack_pairs(MatrixView b, int64_t depth, int64_t columns, float* panels) {
  pack_lines<Unit, false>({b.data, b.stride, b.transposed, columns, depth}, panels);
}

/// A block that reaches over an edge of the result goes through a buffer.
template <typename Unit>
void multiply_edge(Block& block, int64_t rows, int64_t columns) {
  alignas(64) std::array<float, kSide * kSide> buffer;
  float* const out = std::exchange(block.out, buffer.data());
  const int64_t stride = std::exchange(block.out_stride, kSide);
  for (int64_t at = 0; block.accumulates && at < kSide * kSide; at += kLanes)
    store(&buffer[at], Part(at / kSide < rows ? columns - (at % kSide) : 0)
                           .load(out + (at / kSide * stride) + (at % kSide)));
  Unit::multiply(block);
  for (int64_t at = 0; at < rows * kSide; at += kLanes)
    Part(columns - (at % kSide)).store(out + (at / kSide * stride) + (at % kSide), load(&buffer[at]));
  block.out_stride = stride;
}

template <typename Unit>
void multiply_pairs(const PanelProduct& product) {
  [[maybe_unused]] const Unit unit;
  const MatrixView a = product.a;
  const int64_t blocks = (product.columns + kSide - 1) / kSide;
  Block block{.a = product.scratch,
              .b_stride = groups_of(product.packed_depth) * kSquare,
              .groups = groups_of(product.depth),
              .out_stride = product.out_stride,
              .accumulates = product.accumulate};
  const int64_t turns = blocks * block.groups;
  block.needed_next = {product.needed_next, turns * ((product.rows + kSide - 1) / kSide)};
  for (int64_t top = 0; top < product.rows; top += kSide) {
    const int64_t rows = lesser(kSide, product.rows - top);
    pack_lines<Unit, true>({from_row(a, top).data, a.stride, !a.transposed, rows, product.depth},
                           product.scratch);
    if (product.next_a != nullptr) block.next_strip = {rows_from(product, top + kSide, kSide), turns};
    for (int64_t index = 0; index < blocks; ++index) {
      block.b = product.panels + (2 * index * block.b_stride);
      block.out = product.out + (top * product.out_stride) + (index * kSide);
      const float* next_out =
          index + 1 < blocks ? block.out + kSide : product.out + ((top + kSide) * product.out_stride);
      block.next_out = product.has_far_results && product.columns - (index * kSide) >= kSide && rows == kSide
                           ? next_out
                           : nullptr;
      const int64_t columns = product.columns - (index * kSide);
      if (rows == kSide && columns >= kSide) {
        Unit::multiply(block);
      } else {
        multiply_edge<Unit>(block, rows, lesser(kSide, columns));
      }
    }
  }
}

}  // namespace
}  // namespace baton::cpu::BATON_ISA

namespace baton::cpu {

using namespace BATON_ISA;

constexpr Multiplier kDotMultiplier = {paired_block, paired_column_floats, pack_pairs<Dots>,
                                       multiply_pairs<Dots>, Dots::spin};
constexpr Multiplier kTileMultiplier = {paired_block, paired_column_floats, pack_pairs<Tiles>,
                                        multiply_pairs<Tiles>, Tiles::spin};

}  // namespace baton::cpu
