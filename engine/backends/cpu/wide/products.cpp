// Matrix products and transposition.
#include "baton/engine/backends/cpu/wide/tile.h"

namespace baton::cpu::BATON_ISA {

namespace {

constexpr int64_t kBlockDepth = 256;

using Square = std::array<Vector, kLanes>;

// Interleaving the two halves, once for each bit of a lane's number, transposes the square.
[[gnu::always_inline]] inline void transpose_square(Square& lines) {
  BATON_UNROLL
  for (int round = 0; round < __builtin_ctz(kLanes); ++round) {
    const Square old = lines;
    BATON_UNROLL
    for (int i = 0; i < kLanes / 2; ++i) {
      constexpr auto kLow = [](int lane) { return (lane / 2) + (lane % 2 * kLanes); };
      constexpr auto kHigh = [](int lane) { return ((lane + kLanes) / 2) + (lane % 2 * kLanes); };
      lines[2 * i] = shuffle<kLow>(old[i], old[i + (kLanes / 2)], LaneIndices{});
      lines[(2 * i) + 1] = shuffle<kHigh>(old[i], old[i + (kLanes / 2)], LaneIndices{});
    }
  }
}

/// `part` is at most one panel wide, and its `b` is not transposed.
template <typename AnyTile, bool Transposed>
[[gnu::noinline, gnu::flatten]] void multiply_tile(const Gemm& part, int64_t first) {
  AnyTile tile(part.columns);
  const int64_t a_stride = part.a.stride;
  const int64_t b_stride = part.b.stride;
  const float* a = part.a.data + (first * (Transposed ? 1 : a_stride));
  const float* b = part.b.data;
  const int64_t out_stride = part.out_stride;
  // While it computes, it fetches what the next tile reads and writes.
  BATON_UNROLL
  for (int row = 0; row < AnyTile::kRows; ++row)
    AnyTile::prefetch(part.out + ((first + AnyTile::kRows + row) * out_stride));
  for (int64_t step = 0, depth = part.depth; step < depth;
       ++step, a += Transposed ? a_stride : 1, b += b_stride) {
    __builtin_prefetch(a + (Transposed ? AnyTile::kRows + kLineFloats
                                       : (AnyTile::kRows + (step & (kLineFloats - 1))) * a_stride),
                       0, 2);
    tile.add([=](int row) { return a[row * (Transposed ? 1 : a_stride)]; }, tile.read(b));
  }
  const bool accumulates = part.accumulate;
  float* out = part.out + (first * out_stride);
  BATON_UNROLL
  for (int row = 0; row < AnyTile::kRows; ++row, out += out_stride)
    tile.write(row, out, accumulates ? out : nullptr);
}

/// Makes the panel's rows contiguous, where that is needed or repays the copy.
void pack(Gemm& part, float* buffer) {
  constexpr int64_t kManyRows = 48;
  const MatrixView b = part.b;
  if (!b.transposed && (part.rows < kManyRows || b.stride <= 2 * kPanelWidth)) return;
  const int64_t width = (part.columns + kLanes - 1) / kLanes * kLanes;
  part.b = {buffer, width, false};
  if (b.transposed) return transpose({part.columns, part.depth, b.data, b.stride, buffer, width});
  for (int64_t row = 0; row < part.depth; ++row) {
    for (int64_t at = 0; at < width; at += kLanes) {
      __builtin_prefetch(b.data + ((row + kLineFloats) * b.stride) + at);
      store(buffer + (row * width) + at, Part(part.columns - at).load(b.data + (row * b.stride) + at));
    }
  }
}

}  // namespace

void transpose(const Transposition& task) {
  const auto [rows, columns, from, from_stride, to, to_stride] = task;
  for (int64_t top = 0; top < rows; top += kLanes) {
    for (int64_t left = 0; left < columns; left += kLanes) {
      const Part width(columns - left);
      const Part height(rows - top);
      Square lines;
      BATON_UNROLL
      for (int i = 0; i < kLanes; ++i)
        lines[i] = width.load(from + (lesser(top + i, rows - 1) * from_stride) + left);
      transpose_square(lines);
      BATON_UNROLL
      for (int i = 0; i < kLanes; ++i) {
        if (left + i < columns) height.store(to + ((left + i) * to_stride) + top, lines[i]);
      }
    }
  }
}

int64_t depth_block(int64_t depth) {
  static_assert(kBlockDepth <= PanelProduct::kRowStride);
  const int64_t blocks = (depth + kBlockDepth - 1) / kBlockDepth;
  return lesser(kBlockDepth, ((depth + blocks - 1) / blocks + kLanes - 1) / kLanes * kLanes);
}

void direct_gemm(const Gemm& gemm) {
  // Not thread_local, which would take this much from the stack of every thread in the process.
  alignas(64) std::array<float, kBlockDepth * kPanelWidth> buffer;
  const int64_t block = depth_block(gemm.depth);
  for (int64_t start = 0; start < gemm.depth; start += block) {
    for_panels(gemm.columns, [&]<int Vectors>(int64_t first, int64_t count) {
      Gemm part = gemm;
      part.columns = count;
      part.depth = lesser(block, gemm.depth - start);
      part.a.data += gemm.a.transposed ? start * gemm.a.stride : start;
      part.b.data += gemm.b.transposed ? (first * gemm.b.stride) + start : (start * gemm.b.stride) + first;
      part.out += first;
      part.accumulate |= start > 0;
      pack(part, buffer.data());
      for_tiles<Vectors>(gemm.rows, [&]<typename AnyTile>(int64_t row) {
        gemm.a.transposed ? multiply_tile<AnyTile, true>(part, row)
                          : multiply_tile<AnyTile, false>(part, row);
      });
    });
  }
}

}  // namespace baton::cpu::BATON_ISA
