#include "baton/engine/backends/cpu/wide/vector.h"

namespace baton::cpu::BATON_ISA {

namespace {

/// For a matrix that is narrower or lower than a square.
void transpose_thin(const Transposition& task) {
  const auto [rows, columns, from, from_stride, to, to_stride] = task;
  for (int64_t top = 0; top < rows; top += kLanes) {
    for (int64_t left = 0; left < columns; left += kLanes) {
      const float* in = from + (top * from_stride) + left;
      float* out = to + (left * to_stride) + top;
      Square lines;
      const Part width(columns - left);
      const Part height(rows - top);
      BATON_UNROLL
      for (int i = 0; i < kLanes; ++i) {
        // Where the input's rows follow each other, a whole vector is faster. Its excess is never stored.
        if (top + i >= rows) {
          lines[i] = Vector{};
        } else if (from_stride == columns && ((rows - top - i) * columns) - left >= kLanes) {
          lines[i] = load(in + (i * from_stride));
        } else {
          lines[i] = width.load(in + (i * from_stride));
        }
      }
      transpose_square(lines);
      BATON_UNROLL
      for (int i = 0; i < kLanes; ++i) {
        // Where the output's rows follow each other, the next ones mend the excess.
        if (to_stride == rows && rows < kLanes && (columns - left - i) * rows >= kLanes) {
          store(out + (i * to_stride), lines[i]);
        } else if (left + i < columns) {
          height.store(out + (i * to_stride), lines[i]);
        }
      }
    }
  }
}

/// From up to four rows, as an image's channels are, to columns without gaps. Each column is stored as four
/// floats, and the next ones mend the excess. Returns how many it has done, which leaves enough for that.
int64_t interleave_rows(const Transposition& task) {
  using Four = float __attribute__((vector_size(4 * sizeof(float))));
  constexpr int64_t kAheadColumns = 512;
  const auto [rows, columns, from, from_stride, to, to_stride] = task;
  const auto low = [](Four a, Four b) { return __builtin_shufflevector(a, b, 0, 4, 1, 5); };
  const auto high = [](Four a, Four b) { return __builtin_shufflevector(a, b, 2, 6, 3, 7); };
  int64_t left = 0;
  for (; left + 8 <= columns; left += 4) {
    std::array<Four, 4> in;
    BATON_UNROLL
    for (int i = 0; i < 4; ++i) {
      const float* row = from + (lesser(i, rows - 1) * from_stride) + left;
      if (left % kLineFloats == 0) prefetch<1, 2>(row + kAheadColumns);
      __builtin_memcpy(&in[i], row, sizeof(Four));
    }
    const std::array<Four, 4> twos = {low(in[0], in[2]), low(in[1], in[3]), high(in[0], in[2]),
                                      high(in[1], in[3])};
    const std::array<Four, 4> out = {low(twos[0], twos[1]), high(twos[0], twos[1]), low(twos[2], twos[3]),
                                     high(twos[2], twos[3])};
    prefetch<1, 2>(to + ((left + kAheadColumns) * rows));
    BATON_UNROLL
    for (int i = 0; i < 4; ++i) __builtin_memcpy(to + ((left + i) * rows), &out[i], sizeof(Four));
  }
  return left;
}

/// Lines that lie far apart may all share one set of the cache. So it goes along a few of them at a time:
/// rows of the input if `AlongInput`, and else of the output. The other side waits in the cache, a block at a
/// time.
template <bool AlongInput>
[[gnu::flatten]] void transpose_blocks(const Transposition task) {
  constexpr int64_t kBlock = 64;
  const int64_t lines = AlongInput ? task.rows : task.columns;
  const int64_t length = AlongInput ? task.columns : task.rows;
  const int64_t line_stride = AlongInput ? task.from_stride : task.to_stride;
  const auto transpose_at = [&](int64_t line, int64_t at) {
    const int64_t top = AlongInput ? line : at;
    const int64_t left = AlongInput ? at : line;
    const float* in = task.from + opaque((top * task.from_stride) + left);
    float* out = task.to + opaque((left * task.to_stride) + top);
    if (at % kLineFloats == 0) {
      BATON_UNROLL
      for (int i = 0; i < kLanes; ++i) prefetch<1, 2>((AlongInput ? in : out) + ((kLanes + i) * line_stride));
    }
    const Square square = load_transposed(in, opaque(task.from_stride));
    BATON_UNROLL
    for (int i = 0; i < kLanes; ++i, out += task.to_stride) store(out, square[i]);
  };
  for (int64_t first_line = 0; first_line < lines; first_line += kBlock) {
    for (int64_t start = 0; start < length; start += kBlock) {
      for (int64_t line = first_line; line < lesser(lines, first_line + kBlock); line += kLanes) {
        // The last square of each axis overlaps the one before it, and so is whole too.
        for (int64_t at = start; at < lesser(length, start + kBlock); at += kLanes)
          transpose_at(lesser(line, lines - kLanes), lesser(at, length - kLanes));
      }
    }
  }
}

}  // namespace

void transpose(const Transposition& task) {
  const auto [rows, columns, from, from_stride, to, to_stride] = task;
  if (rows > 0 && rows <= 4 && to_stride == rows) {
    const int64_t done = interleave_rows(task);
    return transpose_thin({rows, columns - done, from + done, from_stride, to + (done * rows), rows});
  }
  if (rows < kLanes || columns < kLanes) return transpose_thin(task);
  const auto crowding = [](int64_t stride) { return std::pair{stride % 256 == 0, stride}; };
  if (crowding(from_stride) >= crowding(to_stride)) return transpose_blocks<true>(task);
  transpose_blocks<false>(task);
}

}  // namespace baton::cpu::BATON_ISA
