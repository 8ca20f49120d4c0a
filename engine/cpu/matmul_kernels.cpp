// Batched matrix products, tiled along the batch and the longer side of the result.
#include "baton/engine/cpu/kernels.h"
#include "baton/engine/cpu/tiling.h"

namespace baton::cpu {
namespace {

// Each tile packs the operand that it shares with the others again, so tiles must be large.
constexpr int64_t kTileOperations = 1 << 23;
constexpr int64_t kShortestSide = 128;
constexpr int64_t kSideMultiple = 16;

Kernel matmul(const KernelRequest& request, Machine machine) {
  const Shape& shape = request.outputs[0].shape;
  const Shape& a_shape = request.inputs[0].shape;
  const bool transpose_a = request.attributes.flag("transpose_a");
  const bool transpose_b = request.attributes.flag("transpose_b");
  const int64_t rows = shape[shape.size() - 2];
  const int64_t columns = shape.back();
  const int64_t depth = a_shape[a_shape.size() - (transpose_a ? 2 : 1)];
  const int64_t batch = span_of(shape, 0, std::ssize(shape) - 2);
  if (const int64_t count = element_count(shape); count == 0 || depth == 0) {
    return {[=](const KernelCall& call) { std::fill_n(call.out(), count, 0.0F); }};
  }

  const bool split_rows = rows >= columns;
  const int64_t side = std::max(rows, columns);
  const int64_t line_operations = 2 * depth * std::min(rows, columns);
  const int64_t wanted_parts =
      std::max<int64_t>(1, side / std::max(kShortestSide, kTileOperations / line_operations));
  const int64_t part_size = ceil_div(ceil_div(side, wanted_parts), kSideMultiple) * kSideMultiple;
  const int64_t parts = ceil_div(side, part_size);

  return {[=](const KernelCall& call) {
    machine.pool->for_each(batch * parts, [&](int64_t tile, int /*thread*/) {
      const int64_t item = tile / parts;
      const int64_t first = tile % parts * part_size;
      Gemm gemm{rows,
                columns,
                depth,
                {call.in(0) + (item * rows * depth), transpose_a ? rows : depth, transpose_a},
                {call.in(1) + (item * depth * columns), transpose_b ? depth : columns, transpose_b},
                call.out() + (item * rows * columns),
                columns,
                false};
      if (split_rows) {
        gemm.rows = std::min(part_size, side - first);
        gemm.a.data += transpose_a ? first : first * depth;
        gemm.out += first * columns;
      } else {
        gemm.columns = std::min(part_size, side - first);
        gemm.b.data += transpose_b ? first * depth : first;
        gemm.out += first;
      }
      machine.gemm(gemm);
    });
  }};
}

}  // namespace

KernelTable matmul_kernels() { return {{"MatMul", matmul}}; }

}  // namespace baton::cpu
