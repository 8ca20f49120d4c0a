#include "baton/engine/backends/cpu/products.h"

#include "baton/engine/backends/cpu/tiling.h"

namespace baton::cpu {

namespace {

constexpr int64_t kTileOperations = 1 << 21;

Gemm whole(const Product& product, const KernelCall& call, int64_t item) {
  const auto [batch, rows, columns, depth, transpose_a, transpose_b] = product;
  return {rows,
          columns,
          depth,
          {call.in(0) + (item * rows * depth), transpose_a ? rows : depth, transpose_a},
          {call.in(1) + (item * depth * columns), transpose_b ? depth : columns, transpose_b},
          call.out() + (item * rows * columns),
          columns,
          false};
}

/// A small result of a long sum, as a weight's gradient is.
Kernel along_depth(const Product& product, Machine machine, int64_t parts) {
  const int64_t size = ceil_div(product.depth, parts);
  const OrderedSum sum(*machine.pool, ceil_div(product.depth, size), product.rows * product.columns);
  const auto run = [=](const KernelCall& call) {
    sum.run(call.out(), call.scratch_floats(), [&](int64_t tile, int /*thread*/, float* part) {
      Gemm gemm = whole(product, call, 0);
      const int64_t first = tile * size;
      gemm.depth = std::min(size, product.depth - first);
      gemm.a.data += first * (product.transpose_a ? product.rows : 1);
      gemm.b.data += first * (product.transpose_b ? 1 : product.columns);
      gemm.out = part;
      machine.gemm(gemm);
    });
  };
  return {run, float_bytes(sum.scratch_floats())};
}

/// A side's length in each tile: at least `shortest`, and a `multiple` of what fills the registers.
int64_t part_size(int64_t side, int64_t line_operations, int64_t shortest, int64_t multiple) {
  int64_t parts = std::max<int64_t>(1, side / std::max(shortest, kTileOperations / line_operations));
  if (parts > 1) parts += parts % 2;
  return ceil_div(ceil_div(side, parts), multiple) * multiple;
}

bool repays_packing(const Product& product) {
  // A transposed first factor is already in a good order for direct_gemm, until its rows lie far apart.
  const int64_t least_side = product.transpose_a ? 192 : 48;
  return product.batch == 1 && std::min({product.rows, product.columns, product.depth}) >= least_side;
}

Kernel in_tiles(const Product& product, Machine machine) {
  // Each tile packs `b` again, so it needs many rows. Columns cost nothing to divide, but followers like
  // whole rows.
  constexpr int64_t kManyRows = 192;
  constexpr int64_t kLargeSide = 2048;
  const int64_t rows = product.rows;
  const int64_t columns = product.columns;
  const bool is_large = std::min({rows, columns, product.depth}) >= kLargeSide / 2;
  const bool splits_rows = rows >= 2 * kManyRows || rows >= columns;
  const int64_t height =
      splits_rows
          ? part_size(rows, 2 * product.depth * columns,
                      is_large ? kLargeSide / 2 : std::min(kManyRows, std::max<int64_t>(48, rows / 2)), 24)
          : rows;
  const int64_t width = splits_rows ? columns : part_size(columns, 2 * product.depth * rows, 64, 64);
  const int64_t parts = splits_rows ? ceil_div(rows, height) : ceil_div(columns, width);
  const bool goes_to_library = std::min({height, rows, width, columns, product.depth}) >= Machine::kLarge;
  if (!goes_to_library && repays_packing(product)) return packed_product(product, machine);
  const int64_t items =
      parts > 1 ? 1 : std::max<int64_t>(1, kTileOperations / 4 / (2 * rows * columns * product.depth));
  const auto multiply = [=](const KernelCall& call, int64_t item, int64_t part) {
    const int64_t top = splits_rows ? part * height : 0;
    const int64_t left = splits_rows ? 0 : part * width;
    Gemm gemm = whole(product, call, item);
    gemm.rows = std::min(height, rows - top);
    gemm.columns = std::min(width, columns - left);
    gemm.a.data += top * (product.transpose_a ? 1 : product.depth);
    gemm.b.data += left * (product.transpose_b ? product.depth : 1);
    gemm.out += (top * columns) + left;
    gemm.accumulate = call.inputs.size() == 3;
    for (int64_t row = 0; gemm.accumulate && row < gemm.rows; ++row)
      std::copy_n(call.in(2) + left, gemm.columns, gemm.out + (row * columns));
    machine.gemm(gemm);
    const int64_t first = gemm.out - call.out();
    if (gemm.columns == columns) return call.finished(first, first + (gemm.rows * columns));
    for (int64_t row = 0; row < rows; ++row)
      call.finished(first + (row * columns), first + (row * columns) + gemm.columns);
  };
  const auto run = [=](const KernelCall& call) {
    machine.pool->for_each(ceil_div(product.batch, items) * parts, [&](int64_t tile, int /*thread*/) {
      const int64_t first = tile / parts * items;
      for (int64_t item = first; item < std::min(product.batch, first + items); ++item)
        multiply(call, item, tile % parts);
    });
  };
  return {.run = run, .announces = true};
}

Kernel matmul(const KernelRequest& request, Machine machine) {
  return product_kernel(product_of(request), machine);
}

}  // namespace

Kernel product_kernel(const Product& product, Machine machine) {
  constexpr int64_t kSmallResult = 1 << 17;
  constexpr int64_t kLongSum = 512;
  const int64_t count = product.batch * product.rows * product.columns;
  if (count == 0 || product.depth == 0)
    return {[=](const KernelCall& call) { std::fill_n(call.out(), count, 0.0F); }};
  const int64_t parts = count_parts(product.depth, kLongSum);
  return product.batch == 1 && product.transpose_a && parts > 1 && count <= kSmallResult
             ? along_depth(product, machine, parts)
             : in_tiles(product, machine);
}

KernelTable matmul_kernels() { return {{"MatMul", matmul}}; }

}  // namespace baton::cpu
