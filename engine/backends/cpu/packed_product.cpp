// A large product, in slabs of its second factor. A slab is packed once, and stays in the cache that the
// cores share while they all multiply their own rows with it. Every sum has the order that direct_gemm gives
// it, so the tiles may follow the number of threads.
#include "baton/engine/backends/cpu/products.h"
#include "baton/engine/backends/cpu/tiling.h"

namespace baton::cpu {
namespace {

constexpr int64_t kSlabColumns = 1024;
constexpr int64_t kSlabBlocks = 4;
/// Once they are packed, these stay in the core's second cache.
constexpr int64_t kTileRows = 144;

/// The size of about equal parts, of which none is over `most`. That must be a `multiple` too.
int64_t even_size(int64_t total, int64_t most, int64_t multiple) {
  return ceil_div(ceil_div(total, ceil_div(total, most)), multiple) * multiple;
}

struct Range {
  int64_t first = 0;
  int64_t size = 0;

  int64_t parts(int64_t part_size) const { return ceil_div(size, part_size); }
  Range part(int64_t index, int64_t part_size) const {
    return {first + (index * part_size), std::min(part_size, size - (index * part_size))};
  }
};

class PackedProduct {
 public:
  PackedProduct(const Product& product, Machine machine)
      : product_(product),
        machine_(machine),
        block_(machine.routines->depth_block(product.depth)),
        slab_depth_(block_ * even_size(ceil_div(product.depth, block_), kSlabBlocks, 1)),
        slab_width_(even_size(product.columns, kSlabColumns, PanelProduct::kColumnMultiple)) {
    // As many tiles for each thread. Columns are divided only where there are too few rows for that.
    const int64_t threads = machine.pool->threads();
    const int64_t row_parts = ceil_div(ceil_div(product.rows, kTileRows), threads) * threads;
    height_ =
        ceil_div(std::max(ceil_div(product.rows, row_parts), kTileRows / 3), PanelProduct::kRowMultiple) *
        PanelProduct::kRowMultiple;
    const int64_t column_parts = ceil_div(threads, ceil_div(product.rows, height_));
    width_ =
        ceil_div(slab_width_, column_parts * PanelProduct::kColumnMultiple) * PanelProduct::kColumnMultiple;
  }

  size_t scratch_bytes() const {
    return float_bytes(slab_floats() + (machine_.pool->threads() * tile_floats()));
  }

  void run(const KernelCall& call) const {
    const Range all_columns{0, product_.columns};
    const Range all_depth{0, product_.depth};
    for (int64_t across = 0; across < all_columns.parts(slab_width_); ++across) {
      for (int64_t down = 0; down < all_depth.parts(slab_depth_); ++down) {
        const Slab slab{.columns = all_columns.part(across, slab_width_),
                        .depth = all_depth.part(down, slab_depth_)};
        pack(call, slab);
        const Range rows{0, product_.rows};
        const int64_t parts = slab.columns.parts(width_);
        machine_.pool->for_each(rows.parts(height_) * parts, [&](int64_t tile, int thread) {
          multiply(call, slab, rows.part(tile / parts, height_), slab.columns.part(tile % parts, width_),
                   thread);
        });
      }
    }
  }

 private:
  struct Slab {
    Range columns;
    Range depth;
  };

  int64_t slab_floats() const { return slab_depth_ * slab_width_; }
  int64_t tile_floats() const { return height_ * PanelProduct::kRowStride; }
  float* panels(const KernelCall& call, const Slab& slab, Range block, Range columns) const {
    return call.scratch_floats() + ((block.first - slab.depth.first) * slab_width_) +
           ((columns.first - slab.columns.first) * block.size);
  }

  static MatrixView view(const float* data, int64_t rows, int64_t columns, bool transposed, int64_t top,
                         int64_t left) {
    if (transposed) return {data + (left * rows) + top, rows, true};
    return {data + (top * columns) + left, columns, false};
  }

  void pack(const KernelCall& call, const Slab& slab) const {
    constexpr int64_t kWidth = 8 * PanelProduct::kColumnMultiple;
    const int64_t parts = slab.columns.parts(kWidth);
    machine_.pool->for_each(slab.depth.parts(block_) * parts, [&](int64_t tile, int /*thread*/) {
      const Range block = slab.depth.part(tile / parts, block_);
      const Range columns = slab.columns.part(tile % parts, kWidth);
      machine_.routines->pack_panels(view(call.in(1), product_.depth, product_.columns, product_.transpose_b,
                                          block.first, columns.first),
                                     block.size, columns.size, panels(call, slab, block, columns));
    });
  }

  void multiply(const KernelCall& call, const Slab& slab, Range rows, Range columns, int thread) const {
    const int64_t stride = product_.columns;
    const int64_t first = (rows.first * stride) + columns.first;
    const bool has_bias = call.inputs.size() == 3;
    for (int64_t row = 0; has_bias && slab.depth.first == 0 && row < rows.size; ++row)
      std::copy_n(call.in(2) + columns.first, columns.size, call.out() + first + (row * stride));
    for (int64_t index = 0; index < slab.depth.parts(block_); ++index) {
      const Range block = slab.depth.part(index, block_);
      machine_.routines->multiply_panels(
          {.rows = rows.size,
           .columns = columns.size,
           .depth = block.size,
           .a =
               view(call.in(0), product_.rows, product_.depth, product_.transpose_a, rows.first, block.first),
           .panels = panels(call, slab, block, columns),
           .out = call.out() + first,
           .out_stride = stride,
           .accumulate = has_bias || block.first > 0,
           .scratch = call.scratch_floats() + slab_floats() + (thread * tile_floats())});
    }
    if (slab.depth.first + slab.depth.size < product_.depth) return;
    if (columns.size == stride) return call.finished(first, first + (rows.size * stride));
    for (int64_t row = 0; row < rows.size; ++row)
      call.finished(first + (row * stride), first + (row * stride) + columns.size);
  }

  Product product_;
  Machine machine_;
  int64_t block_;
  int64_t slab_depth_;
  int64_t slab_width_;
  /// Of a tile.
  int64_t height_ = 0;
  int64_t width_ = 0;
};

}  // namespace

Kernel packed_product(const Product& product, Machine machine) {
  const PackedProduct packed(product, machine);
  return {.run = [packed](const KernelCall& call) { packed.run(call); },
          .scratch_bytes = packed.scratch_bytes(),
          .announces = true};
}

}  // namespace baton::cpu
