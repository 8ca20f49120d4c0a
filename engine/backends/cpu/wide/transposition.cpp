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

}  // namespace

void transpose(const Transposition& task) {
  const auto [rows, columns, from, from_stride, to, to_stride] = task;
  if (rows > 0 && rows <= 4 && to_stride == rows) {
    const int64_t done = interleave_rows(task);
    return transpose_thin({rows, columns - done, from + done, from_stride, to + (done * rows), rows});
  }
  if (rows < kLanes || columns < kLanes) return transpose_thin(task);
  // So many rows at once make whole lines of the result. The last square of each axis overlaps the one before
  // it, and so is whole too.
  for (int64_t band = 0; band < rows; band += kLineFloats) {
    for (int64_t across = 0; across < columns; across += kLanes) {
      const int64_t left = lesser(across, columns - kLanes);
      for (int64_t down = band; down < lesser(rows, band + kLineFloats); down += kLanes) {
        const int64_t top = lesser(down, rows - kLanes);
        const float* in = from + opaque((top * from_stride) + left);
        float* out = to + opaque((left * to_stride) + top);
        // The processor follows long rows by itself.
        if (across % kLineFloats == 0 && columns <= Multiplier::kLongestBlock) {
          BATON_UNROLL
          for (int i = 0; i < kLanes; ++i) prefetch<1, 2>(in + ((kLineFloats + i) * from_stride));
        }
        const Square lines = load_transposed(in, opaque(from_stride));
        BATON_UNROLL
        for (int i = 0; i < kLanes; ++i, out += to_stride) store(out, lines[i]);
      }
    }
  }
}

}  // namespace baton::cpu::BATON_ISA
