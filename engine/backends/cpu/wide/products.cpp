// Products with float32 instructions, in both precisions. A strip of the first factor's rows meets each panel
// of the second, one tile of registers at a time.
#include "baton/engine/backends/cpu/wide/tile.h"

namespace baton::cpu::BATON_ISA {
namespace {

constexpr int64_t kBlockDepth = Multiplier::kLongestBlock;
constexpr int64_t kStripRows = 48;
/// A line more than the longest block keeps a copied strip's rows from sharing cache sets.
constexpr int64_t kStripStride = kBlockDepth + kLineFloats;
static_assert(kStripRows * kStripStride <= PanelProduct::kScratchFloats);
static_assert(PanelProduct::kColumnMultiple % kPanelWidth == 0);

/// The steps of the depth between two lookaheads.
constexpr int64_t kTurn = kLineFloats;
constexpr int64_t kBf16Group = 32;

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
  /// strip.
  bool fetches_results;
  Lookahead next_strip;
  Lookahead next_panels;
};

/// Adds every `Step`th term from `begin` up to `end`.
template <bool Transposed, int Step, typename AnyTile>
[[gnu::always_inline]] inline void add_terms(AnyTile& tile, const TileTask& task, int64_t begin,
                                             int64_t end) {
  const int64_t stride = task.a_stride;
  const float* a = task.a + (begin * (Transposed ? stride : 1));
  const float* const last = task.panel + (end * AnyTile::kWidth);
  for (const float* b = task.panel + (begin * AnyTile::kWidth); b < last;
       b += Step * AnyTile::kWidth, a += Step * (Transposed ? stride : 1)) {
    // The panel is too large for the first cache beside a wide tile.
    if (AnyTile::kWidth > 2 * kLineFloats) AnyTile::prefetch(b + (8 * AnyTile::kWidth));
    tile.add(a, Transposed ? 1 : stride, b);
  }
}

template <typename AnyTile, bool Transposed, bool InBf16>
[[gnu::noinline, gnu::flatten]] void multiply_tile(TileTask& task) {
  AnyTile tile(task.columns);
  BATON_UNROLL
  for (int row = 0; row < AnyTile::kRows; ++row) AnyTile::prefetch(task.out + (row * task.out_stride));
  for (int row = 0; task.fetches_results && row < AnyTile::kRows; ++row)
    AnyTile::template prefetch<2>(task.out + ((kStripRows + row) * task.out_stride));
  constexpr int64_t kLength = InBf16 ? kBf16Group : kTurn;
  for (int64_t start = 0; start < task.depth; start += kLength) {
    const int64_t end = lesser(start + kLength, task.depth);
    for (int64_t turn = 0; turn < kLength / kTurn; ++turn) {
      task.next_strip.fetch();
      task.next_panels.fetch();
    }
    if constexpr (InBf16) {
      alignas(64) std::array<float, AnyTile::kRows * AnyTile::kWidth> even;
      add_terms<Transposed, 2>(tile, task, start, end);
      tile.spill(even.data());
      add_terms<Transposed, 2>(tile, task, start + 1, end);
      tile.add(even.data());
      tile.drain(task.out, task.out_stride, task.accumulates || start > 0 ? task.out : nullptr);
    } else {
      add_terms<Transposed, 1>(tile, task, start, end);
    }
  }
  if (!InBf16) tile.drain(task.out, task.out_stride, task.accumulates ? task.out : nullptr);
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

template <bool InBf16>
MatrixView copy_strip(MatrixView a, int64_t rows, int64_t depth, float* to) {
  const int64_t stride = a.transposed ? kStripRows : kStripStride;
  const int64_t lines = a.transposed ? depth : rows;
  const int64_t length = a.transposed ? rows : depth;
  for (int64_t line = 0; line < lines; ++line) {
    for (int64_t at = 0; at < length; at += kLanes) {
      const Vector values = Part(length - at).load(a.data + (line * a.stride) + at);
      store(to + (line * stride) + at, InBf16 ? round_to_bf16(values) : values);
    }
  }
  return {to, stride, a.transposed};
}

template <bool InBf16>
void multiply(const PanelProduct& product) {
  // Further apart, the lines that a tile of a transposed factor reads would crowd into a few cache sets.
  constexpr int64_t kNearStride = 128;
  constexpr int64_t kFewTerms = 96;
  const auto from_row = [a = product.a](int64_t row) {
    return MatrixView{a.data + (row * (a.transposed ? 1 : a.stride)), a.stride, a.transposed};
  };
  TileTask task{.depth = product.depth,
                .out_stride = product.out_stride,
                .accumulates = product.accumulate,
                .fetches_results = product.has_far_results && product.depth <= kFewTerms};
  const auto turns_for = [&](int64_t rows) {
    const int64_t sums = rows * round_up(product.columns, kLanes);
    return (1 + (sums / (kRegisters * 3 / 4 * kLanes))) * ((product.depth + kTurn - 1) / kTurn);
  };
  task.next_panels = {product.next_panels, 1, product.columns * product.packed_depth, 0,
                      turns_for(product.rows)};
  for (int64_t top = 0; top < product.rows; top += kStripRows) {
    const int64_t rows = lesser(kStripRows, product.rows - top);
    MatrixView strip = from_row(top);
    if (InBf16 || (strip.transposed && strip.stride > kNearStride))
      strip = copy_strip<InBf16>(strip, rows, product.depth, product.scratch);
    task.a_stride = strip.stride;
    if (product.is_far)
      task.next_strip = Lookahead::for_rows(from_row(top + rows), kStripRows, product.depth, turns_for(rows));
    for (int64_t left = 0; left < product.columns; left += kPanelWidth) {
      task.panel = product.panels + (left * product.packed_depth);
      task.columns = lesser(kPanelWidth, product.columns - left);
      task.out = product.out + (top * product.out_stride) + left;
      multiply_panel<InBf16>(strip, rows, task);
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
