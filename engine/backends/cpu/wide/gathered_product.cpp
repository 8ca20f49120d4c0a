// A product whose first factor is read through tables, as the windows of a picture are.
#include "baton/engine/backends/cpu/wide/tile.h"

namespace baton::cpu::BATON_ISA {
namespace {

/// Its copy of the task is one that no store can alias.
template <int Rows, int Vectors>
[[gnu::noinline, gnu::flatten]] void gather_tiles(const GatheredProduct& given, Run rows, Run columns) {
  constexpr int kWidth = Vectors * kLanes;
  const GatheredProduct task = given;
  for (int64_t top = rows.first; top < rows.end; top += Rows) {
    std::array<const float*, Rows> starts;
    BATON_UNROLL
    for (int row = 0; row < Rows; ++row) starts[row] = task.data + task.row_places[top + row];
    for (int64_t left = columns.first; left < columns.end; left += kWidth) {
      float* out = task.out + (top * task.columns) + left;
      BATON_UNROLL
      for (int row = 0; row < Rows; ++row) prefetch<kWidth, 2>(out + (row * task.columns) + task.out_ahead);
      Tile<Rows, Vectors> tile;
      const float* line = task.b + left;
      for (int64_t term = 0; term < task.depth; ++term, line += task.columns) {
        prefetch<kWidth, 2>(line + task.b_ahead);
        const int64_t place = task.term_places[term];
        tile.add_line([&](int row) { return spread(starts[row] + place); }, line, kWholeLine);
      }
      if (task.bias != nullptr) tile.add_to_each_row(task.bias + left);
      tile.write(out, opaque(task.columns), kWidth, task.accumulates);
    }
  }
}

/// Takes the columns from `first` on, in tiles as wide as they fill.
template <int Vectors = kMostVectors>
void gather_columns(const GatheredProduct& task, int64_t first) {
  constexpr int kWidth = Vectors * kLanes;
  const int64_t end = task.columns - ((task.columns - first) % kWidth);
  if (first < end)
    for_tiles<Vectors>(task.rows, [&]<int Rows>(Run rows) {
      gather_tiles<Rows, Vectors>(task, rows, {first, end});
    });
  if constexpr (kWidth > kLineFloats) gather_columns<Vectors - 1>(task, end);
}

}  // namespace

void multiply_gathered(const GatheredProduct& task) { gather_columns(task, 0); }

}  // namespace baton::cpu::BATON_ISA
