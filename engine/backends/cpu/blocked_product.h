// Products spread over the pool. Each thread packs a slab of the second factor that fits its own cache, and
// passes its rows of the first over it. The order of each sum follows from the shapes alone, so the tiles and
// slabs are free to follow the threads and the cache.
#pragma once

#include <optional>

#include "baton/engine/backends/cpu/kernels.h"
#include "baton/engine/backends/cpu/packed_matrix.h"
#include "baton/engine/backends/cpu/tiling.h"

namespace baton::cpu {

/// The matrices of one item of a batch.
struct Operands {
  /// With `windows`, its data is the tensor that they slide over, and it has no stride.
  MatrixView a;
  MatrixView b;
  float* out = nullptr;
  int64_t out_stride = 0;
  /// Optional: one for each column.
  const float* bias = nullptr;
  const Unfolding* windows = nullptr;
};

void add_to_rows(float* out, int64_t rows, int64_t columns, int64_t stride, const float* bias);

class BlockedProduct {
 public:
  /// `unfolds` says whether its operands have windows.
  BlockedProduct(const Product& shape, Machine machine, bool unfolds = false);

  int64_t scratch_floats() const;
  /// Whether packing the second factor is a good share of the work, so that it pays to keep it packed.
  bool repays_keeping() const;
  int64_t packed_floats() const {
    return shape_.batch * PackedMatrix::most_floats(shape_.depth, shape_.columns);
  }
  /// Whether run() can announce its results.
  bool can_announce() const { return !sum_; }

  /// `operands(item)` gives the Operands.
  template <typename Describe>
  void pack(const Describe& operands, float* packed) const {
    constexpr int64_t kWidth = 4 * PanelProduct::kColumnMultiple;
    const PackedMatrix whole(*multiplier_, shape_.depth, shape_.columns);
    const Range columns{0, shape_.columns};
    const int64_t each = whole.blocks() * columns.parts(kWidth);
    machine_.pool->for_each(shape_.batch * each, [&](int64_t tile, int /*thread*/) {
      whole.pack(operands(tile / each).b, tile % whole.blocks(),
                 columns.part(tile % each / whole.blocks(), kWidth),
                 packed + (tile / each * packed_floats() / shape_.batch));
    });
  }

  /// `packed` is null, or what pack() has written. `call` is null, or has the results in its first output and
  /// is told of them.
  template <typename Describe>
  void run(const Describe& operands, const float* packed, float* scratch, const KernelCall* call) const {
    if (sum_) return run_along_depth(operands(0), scratch);
    const Range rows{0, shape_.rows};
    const Range columns{0, shape_.columns};
    const int64_t across = columns.parts(tile_width_);
    const int64_t each = rows.parts(tile_height_) * across;
    machine_.pool->for_each(ceil_div(shape_.batch, tile_items_) * each, [&](int64_t tile, int thread) {
      const Range items = Range{0, shape_.batch}.part(tile / each, tile_items_);
      for (int64_t item = items.first; item < items.end(); ++item) {
        multiply({.operands = operands(item),
                  .rows = rows.part(tile % each / across, tile_height_),
                  .columns = columns.part(tile % across, tile_width_),
                  .depth = {0, shape_.depth},
                  .packed = packed == nullptr ? nullptr : packed + (item * packed_floats() / shape_.batch),
                  .scratch = scratch + (thread * thread_floats()),
                  .call = call});
      }
    });
  }

  /// For items whose results lie side by side in the call's first output, as a convolution's groups do. A
  /// thread takes some rows of all items, so that it reads and announces whole lines of the cache. `packed`
  /// is what pack() has written.
  template <typename Describe>
  void run_side_by_side(const Describe& operands, const float* packed, float* scratch,
                        const KernelCall& call) const {
    const Range all_rows{0, shape_.rows};
    const int64_t height = rows_side_by_side();
    const int64_t width = shape_.batch * shape_.columns;
    machine_.pool->for_each(all_rows.parts(height), [&](int64_t index, int thread) {
      const Range rows = all_rows.part(index, height);
      for (int64_t item = 0; item < shape_.batch; ++item) {
        multiply({.operands = operands(item),
                  .rows = rows,
                  .columns = {0, shape_.columns},
                  .depth = {0, shape_.depth},
                  .packed = packed + (item * packed_floats() / shape_.batch),
                  .scratch = scratch + (thread * thread_floats())});
      }
      call.finished(rows.first * width, rows.end() * width);
    });
  }

 private:
  struct Tile {
    Operands operands;
    Range rows;
    Range columns;
    Range depth;
    const float* packed = nullptr;
    float* scratch = nullptr;
    const KernelCall* call = nullptr;
  };

  /// A part of the second factor.
  struct Slab {
    Range depth;
    Range columns;
  };

  void choose_tiles();
  void choose_slabs();
  int64_t rows_side_by_side() const;
  int64_t thread_floats() const { return PanelProduct::kScratchFloats + unfolded_floats_ + slab_floats_; }
  void run_along_depth(const Operands& operands, float* scratch) const;
  void multiply(const Tile& tile) const;
  void multiply_slab(const Tile& tile, const Slab& slab, const Slab& next) const;
  void set_first_factor(PanelProduct& product, const Tile& tile, Range rows, Range depth) const;
  void finish(const Tile& tile, Range rows, Range columns) const;

  Product shape_;
  const Multiplier* multiplier_;
  Machine machine_;
  /// For a small result of a long sum, as a weight's gradient often is: the threads share the depth.
  std::optional<OrderedSum> sum_;
  int64_t tile_depth_;
  int64_t tile_height_;
  int64_t tile_width_;
  int64_t tile_items_ = 1;
  int64_t block_ = 0;
  int64_t slab_depth_ = 0;
  int64_t slab_width_ = 0;
  int64_t slab_floats_ = 0;
  int64_t chunk_rows_ = 0;
  int64_t unfolded_floats_ = 0;
};

/// The kernel of MatMul, or of a pointwise convolution.
Kernel product_kernel(const Product& product, Machine machine);

}  // namespace baton::cpu
