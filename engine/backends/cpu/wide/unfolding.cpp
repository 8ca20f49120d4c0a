// Copies between a channels-last tensor and blocks of the matrix of its windows.
#include "baton/engine/backends/cpu/wide/vector.h"

namespace baton::cpu::BATON_ISA {
namespace {

/// Columns of the matrix that lie side by side in the tensor, for rows whose windows are on one line.
struct Runs {
  /// The line's start in the tensor, or a negative number if it is all padding.
  int64_t line;
  /// The sample's lines that follow it.
  int64_t lines_after;
  /// Where the first row's run starts in the line. What lies outside the line is padding.
  int64_t start;
  int64_t length;
  int64_t rows;
  float* buffer;
};

/// Calls `visit(runs)` for all of a block: a few rows at a time and rising, and for those the columns rising
/// or falling.
template <bool Falling, typename Visit>
void for_runs(const Unfolding& windows, const UnfoldedBlock& block, const Visit& visit) {
  // What they write stays in the first cache.
  constexpr int64_t kMostRows = 16;
  const bool joins_taps = windows.dilation == 1 && windows.stride == windows.channels;
  const int64_t runs_per_line = joins_taps ? 1 : windows.taps;
  const int64_t whole = windows.channels * windows.taps / runs_per_line;
  const int64_t end_column = block.first_column + block.columns;
  const int64_t first_run = block.first_column / whole;
  const int64_t last_run = (end_column - 1) / whole;
  int64_t x = block.first_row % windows.out_width;
  int64_t line = block.first_row / windows.out_width % windows.out_lines;
  int64_t sample = block.first_row / windows.out_width / windows.out_lines;
  for (int64_t row = 0; row < block.rows;) {
    const int64_t rows = lesser(kMostRows, lesser(windows.out_width - x, block.rows - row));
    for (int64_t index = first_run; index <= last_run; ++index) {
      const int64_t run = Falling ? last_run + first_run - index : index;
      const int64_t tap = joins_taps ? 0 : run % runs_per_line;
      const int64_t source =
          windows.lines[(line * windows.line_taps) + (joins_taps ? run : run / runs_per_line)];
      const int64_t column = greater(run * whole, block.first_column);
      visit(Runs{
          .line =
              source < 0 ? -1 : ((sample * windows.in_lines) + source) * windows.in_width * windows.stride,
          .lines_after = windows.in_lines - 1 - source,
          .start = (((x * windows.step) + (tap * windows.dilation) - windows.padding) * windows.stride) +
                   column - (run * whole),
          .length = lesser((run + 1) * whole, end_column) - column,
          .rows = rows,
          .buffer = block.buffer + (row * block.buffer_stride) + column - block.first_column});
    }
    row += rows;
    x += rows;
    if (x < windows.out_width) continue;
    x = 0;
    if (++line < windows.out_lines) continue;
    line = 0;
    ++sample;
  }
}

// It writes whole vectors, and so a little beyond the end. The next run or the spare floats take that.
void copy_run(const float* from, int64_t count, float* to) {
  int64_t at = 0;
  for (; at + kLanes <= count; at += kLanes) store(to + at, load(from + at));
  if (at < count) store(to + at, Part(count - at).load(from + at));
}

void clear_run(int64_t count, float* to) {
  // Through a mask, since the compiler would call memset for a few bytes.
  for (int64_t at = 0; at < count; at += kLanes) Part(count - at).store(to + at, Vector{});
}

/// The rows are whole vectors. It fetches what lies `ahead` of them, which the next line's windows read.
void copy_rows(const float* from, int64_t from_stride, int64_t rows, int64_t length, float* to,
               int64_t to_stride, int64_t ahead) {
  const auto copy = [=](int64_t row, int64_t at) {
    __builtin_prefetch(from + (row * from_stride) + at + ahead, 0, 2);
    store(to + (row * to_stride) + at, load(from + (row * from_stride) + at));
  };
  // The longer of the two loops goes inside.
  if (length < rows * kLanes / 2) {
    for (int64_t at = 0; at < length; at += kLanes) {
      for (int64_t row = 0; row < rows; ++row) copy(row, at);
    }
    return;
  }
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t at = 0; at < length; at += kLanes) copy(row, at);
  }
}

}  // namespace

[[gnu::flatten]] void unfold(const Unfolding& windows, const float* x, const UnfoldedBlock& block) {
  const int64_t width = windows.in_width * windows.stride;
  const int64_t step = windows.step * windows.stride;
  const int64_t stride = block.buffer_stride;
  // A group's pointer starts within the first position, so this much of a line is surely there.
  const int64_t own_width = width - (windows.stride - windows.channels);
  const auto copy_at_edge = [=](const Runs& runs, int64_t row) {
    const int64_t start = runs.start + (row * step);
    float* to = runs.buffer + (row * stride);
    const int64_t begin = runs.line < 0 ? runs.length : lesser(runs.length, greater(0, -start));
    const int64_t end = greater(begin, lesser(runs.length, width - start));
    clear_run(begin, to);
    if (begin < end) copy_run(x + runs.line + start + begin, end - begin, to + begin);
    clear_run(runs.length - end, to + end);
  };
  for_runs<false>(windows, block, [=](const Runs& runs) {
    const int64_t padded = round_up(runs.length, kLanes);
    int64_t first = 0;
    int64_t end = runs.rows;
    while (first < end && (runs.line < 0 || runs.start + (first * step) < 0)) copy_at_edge(runs, first++);
    // A whole vector may reach into the next line, but not beyond the sample.
    const int64_t last_start = lesser(width - runs.length, own_width + (runs.lines_after * width) - padded);
    while (first < end && runs.start + ((end - 1) * step) > last_start) copy_at_edge(runs, --end);
    if (first == end) return;
    const float* from = x + runs.line + runs.start + (first * step);
    copy_rows(from, step, end - first, padded, runs.buffer + (first * stride), stride, windows.step * width);
  });
}

[[gnu::flatten]] void fold_back(const Unfolding& windows, const UnfoldedBlock& block, float* x) {
  const int64_t width = windows.in_width * windows.stride;
  const int64_t step = windows.step * windows.stride;
  const int64_t stride = block.buffer_stride;
  for_runs<true>(windows, block, [=](Runs runs) {
    for (; runs.line >= 0 && runs.rows > 0; --runs.rows, runs.start += step, runs.buffer += stride) {
      const int64_t end = lesser(runs.length, width - runs.start);
      for (int64_t at = greater(0, -runs.start); at < end; at += kLanes) {
        const Part part(end - at);
        float* to = x + runs.line + runs.start + at;
        part.store(to, part.load(to) + load(runs.buffer + at));
      }
    }
  });
}

}  // namespace baton::cpu::BATON_ISA
