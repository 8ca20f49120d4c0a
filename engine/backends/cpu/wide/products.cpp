// Products in float32.
#include "baton/engine/backends/cpu/wide/strips.h"

namespace baton::cpu::BATON_ISA {
namespace {

/// Leaves the band's strips kStripRows * kStripStride apart, each as [term, row].
void copy_transposed(MatrixView a, int64_t rows, int64_t depth, float* to) {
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
}

struct InFloat32 {
  static constexpr int kChainsEach = 1;
  static constexpr int kSumsEach = 1;
  static constexpr int64_t kTermsEach = 16;

  static int64_t column_floats(int64_t depth) { return float32_column_floats(depth); }

  static Band band(const PanelProduct& product, int64_t first, int64_t rows) {
    // Further apart, the lines that a tile of a transposed factor reads would crowd into a few cache sets.
    constexpr int64_t kNearStride = 128;
    const MatrixView a = from_row(product.a, first);
    const bool repays_copying = a.stride > kNearStride || product.columns > 4 * kPanelWidth;
    if (!a.transposed || !repays_copying || product.scratch == nullptr)
      return {a, kStripRows * (a.transposed ? 1 : a.stride)};
    copy_transposed(a, rows, product.depth, product.scratch);
    return {{product.scratch, kStripRows, true}, kStripRows * kStripStride};
  }

  template <int Rows, int Vectors, bool Transposed>
  [[gnu::always_inline]] static void multiply(TileTask& task, const float* strip, int64_t top, const float* b,
                                              float* out) {
    const int64_t row_stride = Transposed ? 1 : task.a_stride;
    const int64_t step = Transposed ? task.a_stride : 1;
    const float* a = strip + (top * row_stride);
    BATON_UNROLL
    for (int row = 0; row < Rows; ++row) prefetch<Vectors * kLanes>(out + (row * task.out_stride));
    task.look_ahead();
    Tile<Rows, Vectors> tile;
    for (int64_t left = task.depth;; task.look_ahead()) {
      const int64_t terms = lesser(task.turn, left);
      tile.template add_lines<spread>(a, row_stride, step, b, terms);
      left -= terms;
      if (left == 0) break;
      a += terms * step;
      b += terms * Vectors * kLanes;
    }
    tile.write(out, opaque(task.out_stride), task.columns, task.accumulates);
  }
};

}  // namespace

int64_t float32_block(int64_t depth) { return even_part(depth, Multiplier::kLongestBlock, 16); }
int64_t float32_column_floats(int64_t depth) { return depth; }

void pack_float32(MatrixView b, int64_t depth, int64_t columns, float* panels) {
  const int64_t rows_at_once = b.transposed ? depth : kPackedRowsAtOnce;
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
        prefetch<kPanelWidth, 2>(from + (kPackedRowsAtOnce * b.stride));
        if (count == kPanelWidth) {
          BATON_UNROLL
          for (int at = 0; at < kPanelWidth; at += kLanes)
            store(panel + (row * kPanelWidth) + at, load(from + at));
          continue;
        }
        for (int64_t at = 0; at < count; at += kLanes)
          store(panel + (row * width) + at, Part(count - at).load(from + at));
      }
    }
  }
}

void multiply_float32(const PanelProduct& task) { multiply_by_strips<InFloat32>(task); }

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
