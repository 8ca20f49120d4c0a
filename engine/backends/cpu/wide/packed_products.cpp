// The inner loops of a large product, whose factors are first copied into the order in which they are read.
#include "baton/engine/backends/cpu/wide/tile.h"

namespace baton::cpu::BATON_ISA {
namespace {

constexpr int kTileRows = PanelProduct::kRowMultiple;
constexpr int64_t kRowStride = PanelProduct::kRowStride;
constexpr int64_t kFetchedPerStep = kPanelWidth / 8;
static_assert(PanelProduct::kColumnMultiple % kPanelWidth == 0);

/// `ahead` is a part of the next panel, which it fetches meanwhile. All `kTileRows` rows of `a` are read.
template <int Vectors>
[[gnu::noinline, gnu::flatten]] void multiply_tile(const PanelProduct& part, const float* a,
                                                   const float* ahead) {
  Tile<kTileRows, Vectors> tile(part.columns);
  float* out = part.out;
  const int64_t out_stride = part.out_stride;
  BATON_UNROLL
  for (int row = 0; row < kTileRows; ++row) {
    tile.prefetch(out + (row * out_stride));
    __builtin_prefetch(out + (row * out_stride) + (Vectors * kLanes) - 1);
  }
  const float* b = part.panels;
  // Unrolled, it would run out of registers.
  for (const float* end = a + part.depth; a != end; ++a, b += kPanelWidth, ahead += kFetchedPerStep) {
    __builtin_prefetch(ahead, 0, 2);
    typename decltype(tile)::Line line;
    BATON_UNROLL
    for (int v = 0; v < Vectors; ++v) line[v] = load(b + (v * kLanes));
    tile.add([=](int row) { return a[row * kRowStride]; }, line);
  }
  const bool accumulates = part.accumulate;
  const int64_t rows = part.rows;
  BATON_UNROLL
  for (int row = 0; row < kTileRows; ++row, out += out_stride) {
    if (row < rows) tile.write(row, out, accumulates ? out : nullptr);
  }
}

template <int Vectors>
void multiply_panel(const PanelProduct& panel) {
  if constexpr (Vectors > 1) {
    if (panel.columns <= (Vectors - 1) * kLanes) return multiply_panel<Vectors - 1>(panel);
  }
  const int64_t size = panel.depth * kPanelWidth;
  PanelProduct part = panel;
  // The first tiles each fetch a share of the next panel.
  for (int64_t row = 0, fetched = 0; row < panel.rows; row += kTileRows) {
    part.rows = panel.rows - row;
    part.out = panel.out + (row * panel.out_stride);
    multiply_tile<Vectors>(part, panel.scratch + (row * kRowStride), panel.panels + size + fetched);
    fetched = (fetched + (panel.depth * kFetchedPerStep)) % size;
  }
}

void pack_rows(const PanelProduct& task) {
  const MatrixView a = task.a;
  if (a.transposed) transpose({task.depth, task.rows, a.data, a.stride, task.scratch, kRowStride});
  for (int64_t row = 0; row < task.rows && !a.transposed; ++row)
    __builtin_memcpy(task.scratch + (row * kRowStride), a.data + (row * a.stride),
                     task.depth * sizeof(float));
  for (int64_t row = task.rows; row % kTileRows != 0; ++row)
    __builtin_memset(task.scratch + (row * kRowStride), 0, task.depth * sizeof(float));
}

}  // namespace

void pack_panels(MatrixView b, int64_t depth, int64_t columns, float* panels) {
  // So few rows that the processor follows all of them, and so many that each panel gets whole lines.
  constexpr int64_t kRowsAtOnce = 8;
  const int64_t rows_at_once = b.transposed ? depth : kRowsAtOnce;
  for (int64_t top = 0; top < depth; top += rows_at_once) {
    for (int64_t left = 0; left < columns; left += kPanelWidth) {
      float* panel = panels + (left * depth);
      const int64_t width = lesser(kPanelWidth, columns - left);
      if (b.transposed) {
        if (width < kPanelWidth) __builtin_memset(panel, 0, depth * kPanelWidth * sizeof(float));
        transpose({width, depth, b.data + (left * b.stride), b.stride, panel, kPanelWidth});
        continue;
      }
      for (int64_t row = top; row < lesser(depth, top + rows_at_once); ++row) {
        for (int64_t at = 0; at < width; at += kLanes)
          store(panel + (row * kPanelWidth) + at,
                Part(width - at).load(b.data + (row * b.stride) + left + at));
      }
    }
  }
}

void multiply_panels(const PanelProduct& task) {
  pack_rows(task);
  PanelProduct panel = task;
  for (int64_t left = 0; left < task.columns; left += kPanelWidth) {
    panel.columns = lesser(kPanelWidth, task.columns - left);
    panel.panels = task.panels + (left * task.depth);
    panel.out = task.out + left;
    multiply_panel<kMostVectors>(panel);
  }
}

}  // namespace baton::cpu::BATON_ISA
