#include "baton/engine/backends/cpu/wide/vector.h"

namespace baton::cpu::BATON_ISA {

void transpose(const Transposition& task) {
  const auto [rows, columns, from, from_stride, to, to_stride] = task;
  for (int64_t top = 0; top < rows; top += kLanes) {
    for (int64_t left = 0; left < columns; left += kLanes) {
      const float* in = from + (top * from_stride) + left;
      float* out = to + (left * to_stride) + top;
      Square lines;
      if (top + kLanes <= rows && left + kLanes <= columns) {
        BATON_UNROLL
        for (int i = 0; i < kLanes; ++i, in += from_stride) {
          __builtin_prefetch(in + (kLanes * from_stride), 0, 2);
          lines[i] = load(in);
        }
        transpose_square(lines);
        BATON_UNROLL
        for (int i = 0; i < kLanes; ++i, out += to_stride) store(out, lines[i]);
        continue;
      }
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
        // Where the output's rows follow each other, as a picture's channels do, the next ones mend the
        // excess.
        if (to_stride == rows && rows < kLanes && (columns - left - i) * rows >= kLanes) {
          store(out + (i * to_stride), lines[i]);
        } else if (left + i < columns) {
          height.store(out + (i * to_stride), lines[i]);
        }
      }
    }
  }
}

}  // namespace baton::cpu::BATON_ISA
