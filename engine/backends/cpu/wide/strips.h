// The course of a product with float32 instructions, in either precision. A strip of the first factor's rows
// meets each panel of the second, one tile of registers at a time.
#pragma once

#include "baton/engine/backends/cpu/wide/tile.h"

namespace baton::cpu::BATON_ISA {

/// A strip stays in the first cache while the panels stream past it. The rows of the usual tiles divide it.
inline constexpr int64_t kStripRows = 12;
/// The strips that are fetched and copied together. In a transposed factor they make whole lines.
inline constexpr int64_t kBandRows = 48;
/// A line more than the longest block keeps a copied strip's rows from sharing cache sets.
inline constexpr int64_t kStripStride = Multiplier::kLongestBlock + kLineFloats;
/// Of a second factor: so few that the processor follows all of them, and so many that each panel gets whole
/// lines.
inline constexpr int64_t kPackedRowsAtOnce = 8;
static_assert(kBandRows * kStripStride <= PanelProduct::kScratchFloats);
static_assert(PanelProduct::kColumnMultiple % kPanelWidth == 0);

/// Some strips of one height, some panels of one width, and what all tiles of a product share.
struct TileTask {
  int64_t a_stride;
  int64_t strips;
  int64_t strip_stride;
  const float* panel;
  int64_t panels;
  int64_t panel_stride;
  /// Of each panel.
  int64_t columns;
  int64_t depth;
  int64_t out_stride;
  bool accumulates;
  /// A tile of few terms is over before its results' memory could arrive, so it fetches that of the next
  /// band.
  bool fetches_results;
  /// Each tile fetches its own places in them. The product's first result is at `first_result`.
  Companions companions;
  const float* first_result;
  /// The terms between two lookaheads.
  int64_t turn;
  Lookahead next_band;
  Lookahead needed_next;

  [[gnu::always_inline]] void look_ahead() {
    next_band.fetch();
    needed_next.fetch();
  }
};

/// Where the strips of a band lie. `step` leads from one to the next.
struct Band {
  MatrixView first;
  int64_t step;
};

// In what follows, `Form` is a precision's way to multiply. It has:
//  - kChainsEach, the chains of multiply-adds for each result, and kSumsEach, all that a tile keeps for one;
//  - kTermsEach, which divides a turn;
//  - column_floats(), and band(), which may copy some rows of the first factor;
//  - multiply<Rows, Vectors, Transposed>(task, strip, row, panel, out), for a tile of so many vectors of
//    results.

/// The tiles for some rows of each of the task's strips, with each of its panels.
template <typename Form, int Rows, int Vectors, bool Transposed>
[[gnu::noinline, gnu::flatten]] void multiply_tiles(TileTask& task, const float* strip, Run rows,
                                                    float* strip_out) {
  constexpr int kWidth = Vectors * kLanes;
  for (int64_t left = task.strips; left > 0; --left) {
    for (int64_t panel = 0; panel < task.panels; ++panel) {
      for (int64_t top = rows.first; top < rows.end; top += Rows) {
        float* out = strip_out + (top * task.out_stride) + (panel * kWidth);
        for (int row = 0; task.fetches_results && row < Rows; ++row)
          prefetch<kWidth, 2>(out + ((kBandRows + row) * task.out_stride));
        for (int index = 0; index < task.companions.count; ++index) {
          const float* own =
              task.companions.tensors[index] + task.companions.offset + (out - task.first_result);
          for (int row = 0; row < Rows; ++row) prefetch<kWidth, 2>(own + (row * task.out_stride));
        }
        Form::template multiply<Rows, Vectors, Transposed>(task, strip, top,
                                                           task.panel + (panel * task.panel_stride), out);
      }
    }
    strip += task.strip_stride;
    strip_out += kStripRows * task.out_stride;
  }
}

/// Each strip has so many rows.
template <typename Form, int Vectors = kMostVectors / Form::kChainsEach>
void multiply_strips(MatrixView first, int64_t rows, TileTask& task, float* out) {
  if constexpr (Vectors > 1) {
    if (task.columns <= (Vectors - 1) * kLanes)
      return multiply_strips<Form, Vectors - 1>(first, rows, task, out);
  }
  for_tiles<Vectors * Form::kSumsEach>(rows, [&]<int Rows>(Run own) {
    if (first.transposed) {
      multiply_tiles<Form, Rows, Vectors, true>(task, first.data, own, out);
    } else {
      multiply_tiles<Form, Rows, Vectors, false>(task, first.data, own, out);
    }
  });
}

/// As long as may be, since each turn interrupts a tile, but with few lines to fetch at once.
inline int64_t turn_of(const PanelProduct& product, int64_t tile_results, int64_t multiple) {
  constexpr int64_t kLinesAtOnce = 4;
  const int64_t fetched = (product.next_a == nullptr ? 0 : product.rows * product.depth) +
                          (product.needed_next.runs * product.needed_next.length);
  if (fetched == 0) return product.depth;
  const int64_t steps = product.rows * round_up(product.columns, kLanes) * product.depth / tile_results;
  return even_part(product.depth, round_up(1 + (steps * kLinesAtOnce * kLineFloats / fetched), multiple),
                   multiple);
}

template <typename Form>
void multiply_by_strips(const PanelProduct& product) {
  constexpr int64_t kFewTerms = 96;
  constexpr int64_t kMostPanelFloats = 80 << 10;
  constexpr int64_t kWidth = kPanelWidth / Form::kChainsEach;
  constexpr int64_t kTileResults = int64_t{kMostSums} * kLanes / Form::kSumsEach;
  const int64_t column_floats = Form::column_floats(product.packed_depth);
  TileTask task{.panel_stride = kWidth * column_floats,
                .depth = product.depth,
                .out_stride = product.out_stride,
                .accumulates = product.accumulate,
                .fetches_results = product.has_far_results && product.depth <= kFewTerms,
                .companions = product.companions,
                .first_result = product.out,
                .turn = turn_of(product, kTileResults, Form::kTermsEach)};
  const auto turns_for = [&](int64_t rows) {
    const int64_t tiles = greater(1, rows * round_up(product.columns, kLanes) / kTileResults);
    return tiles * ((product.depth + task.turn - 1) / task.turn);
  };
  if (product.needed_next.runs > 0) task.needed_next = {product.needed_next, turns_for(product.rows)};
  const int64_t columns = product.has_padded_results ? round_up(product.columns, kLanes) : product.columns;
  // All panels may not fit the second cache, as with a recurrent layer's weights.
  const int64_t together =
      columns * product.depth <= kMostPanelFloats ? columns : 2 * PanelProduct::kColumnMultiple;
  for (int64_t first_row = 0; first_row < product.rows; first_row += kBandRows) {
    const int64_t rows = lesser(kBandRows, product.rows - first_row);
    const Band band = Form::band(product, first_row, rows);
    task.a_stride = band.first.stride;
    task.strip_stride = band.step;
    if (product.next_a != nullptr)
      task.next_band = {rows_from(product, first_row + rows, kBandRows), turns_for(rows)};
    for (int64_t first = 0; first < columns; first += together) {
      const int64_t end = lesser(columns, first + together);
      // The whole strips and panels, and then a lower and a narrower one.
      for (int64_t top = 0; top < rows; top += task.strips * kStripRows) {
        const MatrixView strip{band.first.data + (top / kStripRows * band.step), band.first.stride,
                               band.first.transposed};
        task.strips = greater(1, (rows - top) / kStripRows);
        for (int64_t left = first; left < end; left += task.panels * task.columns) {
          task.panel = product.panels + (left * column_floats);
          task.panels = greater(1, (end - left) / kWidth);
          task.columns = lesser(kWidth, end - left);
          multiply_strips<Form>(strip, lesser(kStripRows, rows - top), task,
                                product.out + ((first_row + top) * product.out_stride) + left);
        }
      }
    }
  }
}

}  // namespace baton::cpu::BATON_ISA
