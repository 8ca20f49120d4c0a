// Products with float32 instructions, in both precisions. A strip of the first factor's rows meets each panel
// of the second, one tile of registers at a time.
#include "baton/engine/backends/cpu/wide/tile.h"

namespace baton::cpu::BATON_ISA {
namespace {

constexpr int64_t kBlockDepth = Multiplier::kLongestBlock;
/// A strip stays in the first cache while the panels stream past it. Every tile's rows divide it.
constexpr int64_t kStripRows = 12;
/// The strips that are fetched and copied together. In a transposed factor they make whole lines.
constexpr int64_t kBandRows = 48;
/// A line more than the longest block keeps a copied strip's rows from sharing cache sets.
constexpr int64_t kStripStride = kBlockDepth + kLineFloats;
static_assert(kBandRows * kStripStride <= PanelProduct::kScratchFloats);
static_assert(PanelProduct::kColumnMultiple % kPanelWidth == 0);

constexpr int64_t kBf16Group = 32;
constexpr int64_t kTileSums = int64_t{kRegisters} * 3 / 4 * kLanes;

struct TileTask {
  const float* a;
  int64_t a_stride;
  const float* panel;
  int64_t columns;
  int64_t depth;
  float* out;
  int64_t out_stride;
  bool accumulates;
  /// A tile of few terms is over before its results' memory could arrive, so it fetches that of the next
  /// band.
  bool fetches_results;
  /// The terms between two lookaheads.
  int64_t turn;
  Lookahead next_band;
  Lookahead needed_next;
};

/// Adds so many terms, which are every `Step`th from `first` on.
template <bool Transposed, int Step, typename AnyTile>
[[gnu::always_inline]] inline void add_terms(AnyTile& tile, const TileTask& task, int64_t first,
                                             int64_t terms) {
  constexpr int64_t kPanelStep = int64_t{Step} * AnyTile::kWidth;
  const int64_t row_stride = Transposed ? 1 : task.a_stride;
  const int64_t term_stride = Transposed ? task.a_stride : 1;
  const float* a = task.a + (first * term_stride);
  const float* b = task.panel + (first * AnyTile::kWidth);
  const auto add_term = [&] {
    // The processor does not fetch several lines a step by itself.
    if (AnyTile::kWidth > 2 * kLineFloats) AnyTile::prefetch(b + (8 * AnyTile::kWidth));
    tile.add(a, row_stride, b);
    a += Step * term_stride;
    b += kPanelStep;
  };
  // With so few sums, a loop's own instructions count.
  for (; kLanes == 8 && terms >= 4; terms -= 4) {
    add_term();
    add_term();
    add_term();
    add_term();
  }
  for (; terms > 0; --terms) add_term();
}

template <typename AnyTile, bool Transposed, bool InBf16>
[[gnu::noinline, gnu::flatten]] void multiply_tile(TileTask& task) {
  AnyTile tile(task.columns);
  BATON_UNROLL
  for (int row = 0; row < AnyTile::kRows; ++row) AnyTile::prefetch(task.out + (row * task.out_stride));
  for (int row = 0; task.fetches_results && row < AnyTile::kRows; ++row)
    AnyTile::template prefetch<2>(task.out + ((kBandRows + row) * task.out_stride));
  for (int64_t start = 0; start < task.depth; start += task.turn) {
    const int64_t terms = lesser(task.turn, task.depth - start);
    task.next_band.fetch();
    task.needed_next.fetch();
    if constexpr (InBf16) {
      alignas(64) std::array<float, AnyTile::kRows * AnyTile::kWidth> even;
      add_terms<Transposed, 2>(tile, task, start, (terms + 1) / 2);
      tile.spill(even.data());
      add_terms<Transposed, 2>(tile, task, start + 1, terms / 2);
      tile.add(even.data());
      tile.drain(task.out, task.out_stride, task.accumulates || start > 0);
    } else {
      add_terms<Transposed, 1>(tile, task, start, terms);
    }
  }
  if (!InBf16) tile.drain(task.out, task.out_stride, task.accumulates);
}

template <bool InBf16, int Vectors = kMostVectors>
void multiply_panel(MatrixView strip, int64_t rows, TileTask& task) {
  if constexpr (Vectors > 1) {
    if (task.columns <= (Vectors - 1) * kLanes) return multiply_panel<InBf16, Vectors - 1>(strip, rows, task);
  }
  float* const out = task.out;
  for_tiles<Vectors>(rows, [&]<typename AnyTile>(int64_t row) {
    task.out = out + (row * task.out_stride);
    if (strip.transposed) {
      task.a = strip.data + row;
      multiply_tile<AnyTile, true, InBf16>(task);
    } else {
      task.a = strip.data + (row * strip.stride);
      multiply_tile<AnyTile, false, InBf16>(task);
    }
  });
}

/// Leaves the band's strips kStripRows * kStripStride apart, each as [term, row] if it is transposed.
template <bool InBf16>
void copy_band(MatrixView a, int64_t rows, int64_t depth, float* to) {
  if (!a.transposed) {
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t at = 0; at < depth; at += kLanes) {
        const Vector values = Part(depth - at).load(a.data + (row * a.stride) + at);
        store(to + (row * kStripStride) + at, InBf16 ? round_to_bf16(values) : values);
      }
    }
    return;
  }
  for (int64_t term = 0; term < depth; ++term) {
    const float* from = a.data + (term * a.stride);
    float* line = to + (term * kStripRows);
    int64_t top = 0;
    for (; top + kStripRows <= rows; top += kStripRows, line += kStripRows * kStripStride)
      __builtin_memcpy(line, from + top, kStripRows * sizeof(float));
    // This writes beyond the line, where the next one is still to come.
    for (int64_t at = 0; top < rows && at < kStripRows; at += kLanes)
      store(line + at, Part(rows - top - at).load(from + top + at));
  }
  for (int64_t top = 0; InBf16 && top < rows; top += kStripRows) {
    float* strip = to + (top * kStripStride);
    for (int64_t at = 0; at < depth * kStripRows; at += kLanes)
      store(strip + at, round_to_bf16(load(strip + at)));
  }
}

/// As long as may be, since each turn interrupts a tile, but with few lines to fetch at once.
int64_t turn_of(const PanelProduct& product) {
  constexpr int64_t kLinesAtOnce = 4;
  const int64_t fetched = (product.next_a == nullptr ? 0 : product.rows * product.depth) +
                          (product.needed_next.runs * product.needed_next.length);
  if (fetched == 0) return product.depth;
  const int64_t steps = product.rows * round_up(product.columns, kLanes) * product.depth / kTileSums;
  return even_part(product.depth, round_up(1 + (steps * kLinesAtOnce * kLineFloats / fetched), 16), 16);
}

template <bool InBf16>
void multiply(const PanelProduct& product) {
  // Further apart, the lines that a tile of a transposed factor reads would crowd into a few cache sets.
  constexpr int64_t kNearStride = 128;
  constexpr int64_t kFewTerms = 96;
  constexpr int64_t kMostPanelFloats = 80 << 10;
  const MatrixView a = product.a;
  const bool repays_copying = a.stride > kNearStride || product.columns > 4 * kPanelWidth;
  const bool copies = InBf16 || (a.transposed && repays_copying && product.scratch != nullptr);
  TileTask task{.a_stride = copies ? (a.transposed ? kStripRows : kStripStride) : a.stride,
                .depth = product.depth,
                .out_stride = product.out_stride,
                .accumulates = product.accumulate,
                .fetches_results = product.has_far_results && product.depth <= kFewTerms,
                .turn = InBf16 ? kBf16Group : turn_of(product)};
  const auto turns_for = [&](int64_t rows) {
    const int64_t tiles = greater(1, rows * round_up(product.columns, kLanes) / kTileSums);
    return tiles * ((product.depth + task.turn - 1) / task.turn);
  };
  if (product.needed_next.runs > 0) task.needed_next = {product.needed_next, turns_for(product.rows)};
  const int64_t columns = product.has_padded_results ? round_up(product.columns, kLanes) : product.columns;
  // All panels may not fit the second cache, as with a recurrent layer's weights.
  const int64_t together =
      columns * product.depth <= kMostPanelFloats ? columns : 2 * PanelProduct::kColumnMultiple;
  for (int64_t band = 0; band < product.rows; band += kBandRows) {
    const int64_t rows = lesser(kBandRows, product.rows - band);
    if (copies) copy_band<InBf16>(from_row(a, band), rows, product.depth, product.scratch);
    if (product.next_a != nullptr)
      task.next_band = {rows_from(product, band + rows, kBandRows), turns_for(rows)};
    for (int64_t first = 0; first < columns; first += together) {
      for (int64_t top = 0; top < rows; top += kStripRows) {
        const MatrixView strip =
            copies ? MatrixView{product.scratch + (top * kStripStride), task.a_stride, a.transposed}
                   : from_row(a, band + top);
        for (int64_t left = first; left < lesser(columns, first + together); left += kPanelWidth) {
          task.panel = product.panels + (left * product.packed_depth);
          task.columns = lesser(kPanelWidth, columns - left);
          task.out = product.out + ((band + top) * product.out_stride) + left;
          multiply_panel<InBf16>(strip, lesser(kStripRows, rows - top), task);
        }
      }
    }
  }
}

}  // namespace

int64_t float32_block(int64_t depth) { return even_part(depth, kBlockDepth, 16); }
int64_t bf16_block(int64_t depth) { return even_part(depth, kBlockDepth, kBf16Group); }
int64_t column_floats(int64_t depth) { return depth; }

void pack_float32(MatrixView b, int64_t depth, int64_t columns, float* panels) {
  // So few rows that the processor follows all of them, and so many that each panel gets whole lines.
  constexpr int64_t kRowsAtOnce = 8;
  const int64_t rows_at_once = b.transposed ? depth : kRowsAtOnce;
  for (int64_t top = 0; top < depth; top += rows_at_once) {
    for (int64_t left = 0; left < columns; left += kPanelWidth) {
      float* panel = panels + (left * depth);
      const int64_t count = lesser(kPanelWidth, columns - left);
      const int64_t width = panel_width(count);
      if (b.transposed) {
        if (count < width) __builtin_memset(panel, 0, depth * width * sizeof(float));
        transpose({count, depth, b.data + (left * b.stride), b.stride, panel, width});
        continue;
      }
      for (int64_t row = top; row < lesser(depth, top + rows_at_once); ++row) {
        const float* from = b.data + (row * b.stride) + left;
        for (int64_t at = 0; at < count; at += kLanes) {
          __builtin_prefetch(from + (kRowsAtOnce * b.stride) + at, 0, 2);
          store(panel + (row * width) + at, Part(count - at).load(from + at));
        }
      }
    }
  }
}

void pack_bf16(MatrixView b, int64_t depth, int64_t columns, float* panels) {
  pack_float32(b, depth, columns, panels);
  for (int64_t at = 0; at < depth * round_up(columns, kLanes); at += kLanes)
    store(panels + at, round_to_bf16(load(panels + at)));
}

void multiply_float32(const PanelProduct& task) { multiply<false>(task); }
void multiply_bf16(const PanelProduct& task) { multiply<true>(task); }

double spin() {
  constexpr int kChains = 12;
  constexpr int kRepeats = 100'000;
  const volatile float half = 0.5F;
  const Vector factor = broadcast(half);
  std::array<Vector, kChains> sums;
  BATON_UNROLL
  for (int chain = 0; chain < kChains; ++chain) sums[chain] = factor * static_cast<float>(chain);
  for (int repeat = 0; repeat < kRepeats; ++repeat) {
    BATON_UNROLL
    for (int chain = 0; chain < kChains; ++chain) sums[chain] = multiply_add(factor, factor, sums[chain]);
  }
  // The result depends on every chain, so that none is left out.
  bool is_positive = true;
  BATON_UNROLL
  for (int chain = 0; chain < kChains; ++chain) is_positive &= sums[chain][0] > 0;
  return is_positive ? 2.0 * kLanes * kChains * kRepeats : 0;
}

}  // namespace baton::cpu::BATON_ISA
