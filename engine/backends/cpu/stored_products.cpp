#include "baton/engine/backends/cpu/stored_products.h"

#include "baton/engine/backends/cpu/packed_matrix.h"
#include "baton/engine/backends/cpu/tiling.h"
#include "baton/engine/backends/cpu/weight_reader.h"

namespace baton::cpu {
namespace {

/// The weight as it is stored, seen as bands of rows. A weight in a file is read a band at a time. No sum
/// depends on where the bands end.
class WeightBands {
 public:
  explicit WeightBands(const Product& product)
      : rows_(product.transpose_b ? product.columns : product.depth),
        width_(product.transpose_b ? product.depth : product.columns) {}

  int64_t width() const { return width_; }
  size_t room_bytes() const { return WeightReader::room_bytes(room_floats()); }

  /// Calls `use(rows, their values)` for each band, in order.
  template <typename Use>
  void for_each(const KernelCall& call, std::byte* room, const Use& use) const {
    const WeightReader reader(call, 1);
    const int64_t fitting = reader.capacity(room_floats()) / width_;
    const int64_t height =
        reader.is_in_memory() || fitting >= rows_ ? rows_ : fitting / kLeastRows * kLeastRows;
    const Range all{0, rows_};
    for (int64_t index = 0; index < all.parts(height); ++index) {
      const Range band = all.part(index, height);
      use(band, reader.run(band.first * width_, band.size * width_, room));
    }
  }

 private:
  static constexpr int64_t kLeastRows = WeightSlab::kColumns;
  static constexpr int64_t kRoomFloats = 1 << 19;

  int64_t room_floats() const { return std::min(rows_ * width_, std::max(kRoomFloats, kLeastRows * width_)); }

  int64_t rows_;
  int64_t width_;
};

class ByteProduct {
 public:
  ByteProduct(const Product& product, Machine machine)
      : shape_(product),
        machine_(machine),
        bands_(product),
        blocks_(ceil_div(product.depth, kIntegerBlock)) {}

  size_t scratch_bytes() const {
    return rounded_bytes() + bands_.room_bytes() + (machine_.pool->threads() * panel_bytes());
  }

  void run(const KernelCall& call) const {
    auto* rounded = reinterpret_cast<ByteBlock*>(call.scratch);
    for_ranges(*machine_.pool, shape_.rows, shape_.depth, [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row)
        machine_.narrow->round_to_bytes(call.in(0) + (row * shape_.depth), shape_.depth,
                                        rounded + (row * blocks_));
    });
    std::byte* room = call.scratch + rounded_bytes();
    bands_.for_each(call, room, [&](Range band, StoredRun weights) {
      const Range columns = shape_.transpose_b ? band : Range{0, shape_.columns};
      const Range depth = shape_.transpose_b ? Range{0, shape_.depth} : band;
      const int64_t slabs = columns.parts(WeightSlab::kColumns);
      // A narrow result has too few slabs for the threads, which then share the rows too.
      const Range rows{0, shape_.rows};
      const int64_t threads = machine_.pool->threads();
      const int64_t height = ceil_div(rows.size, slabs >= 4 * threads ? 1 : threads);
      machine_.pool->for_each(slabs * rows.parts(height), [&](int64_t tile, int thread) {
        const Range own = columns.part(tile % slabs, WeightSlab::kColumns);
        multiply(call, rows.part(tile / slabs, height), own, depth,
                 advanced(weights, (own.first - columns.first) * (shape_.transpose_b ? bands_.width() : 1)),
                 room + bands_.room_bytes() + (thread * panel_bytes()));
      });
    });
  }

 private:
  /// So that a slab's panels stay in the core's own cache.
  static constexpr int64_t kSlabBlocks = 64;

  size_t rounded_bytes() const { return aligned(shape_.rows * blocks_ * sizeof(ByteBlock)); }
  size_t panel_bytes() const { return std::min(blocks_, kSlabBlocks) * WeightSlab::kPackedBlockBytes; }

  void multiply(const KernelCall& call, Range rows, Range columns, Range depth, StoredRun corner,
                std::byte* panels) const {
    for (int64_t index = 0; index < depth.parts(kSlabBlocks * kIntegerBlock); ++index) {
      const Range part = depth.part(index, kSlabBlocks * kIntegerBlock);
      machine_.narrow->pack(
          {.corner = advanced(corner, (part.first - depth.first) * (shape_.transpose_b ? 1 : bands_.width())),
           .stride = bands_.width(),
           .is_transposed = shape_.transpose_b,
           .depth = part.size,
           .columns = columns.size},
          panels);
      machine_.narrow->multiply({.rows = rows.size,
                                 .columns = columns.size,
                                 .depth_blocks = ceil_div(part.size, kIntegerBlock),
                                 .a = reinterpret_cast<ByteBlock*>(call.scratch) + (rows.first * blocks_) +
                                      (part.first / kIntegerBlock),
                                 .a_stride = blocks_,
                                 .panels = panels,
                                 .out = call.out() + (rows.first * shape_.columns) + columns.first,
                                 .out_stride = shape_.columns,
                                 .accumulate = part.first > 0});
    }
  }

  Product shape_;
  Machine machine_;
  WeightBands bands_;
  int64_t blocks_;
};

/// One row times a weight, which is read once and in order.
class RowProduct {
 public:
  RowProduct(const Product& product, bool is_integer, Machine machine)
      : shape_(product), is_integer_(is_integer), machine_(machine), bands_(product) {}

  size_t scratch_bytes() const {
    return rounded_bytes() + bands_.room_bytes() + (machine_.pool->threads() * row_bytes());
  }

  void run(const KernelCall& call) const {
    const DType stored = WeightReader(call, 1).dtype();
    const bool takes_blocks =
        is_integer_ && shape_.transpose_b && shape_.depth % kIntegerBlock == 0 && is_quantized(stored);
    auto* rounded = reinterpret_cast<ByteBlock*>(call.scratch);
    if (takes_blocks) machine_.narrow->round_to_bytes(call.in(0), shape_.depth, rounded);
    if (!shape_.transpose_b) std::fill_n(call.out(), shape_.columns, 0.0F);
    std::byte* room = call.scratch + rounded_bytes();
    bands_.for_each(call, room, [&](Range band, StoredRun weights) {
      const Range columns = shape_.transpose_b ? band : Range{0, shape_.columns};
      const int64_t tiles = int64_t{machine_.pool->threads()} * (shape_.transpose_b ? 4 : 1);
      const int64_t width = round_up(ceil_div(columns.size, tiles), kIntegerBlock);
      machine_.pool->for_each(columns.parts(width), [&](int64_t tile, int thread) {
        const Range own = columns.part(tile, width);
        auto* row = reinterpret_cast<float*>(room + bands_.room_bytes() + (thread * row_bytes()));
        if (!shape_.transpose_b) return add_rows(call, band, own, advanced(weights, own.first), row);
        const StoredRun first = advanced(weights, (own.first - band.first) * shape_.depth);
        if (!takes_blocks) return take_dots(call, own, first, row);
        machine_.narrow->multiply_row(rounded, shape_.depth / kIntegerBlock, first, own.size,
                                      call.out() + own.first);
      });
    });
  }

 private:
  size_t rounded_bytes() const { return aligned(ceil_div(shape_.depth, kIntegerBlock) * sizeof(ByteBlock)); }
  size_t row_bytes() const { return aligned(float_bytes(bands_.width())); }

  void take_dots(const KernelCall& call, Range columns, StoredRun weights, float* row) const {
    vectorized([&, x = call.in(0), depth = shape_.depth] {
      for (int64_t index = 0; index < columns.size; ++index) {
        machine_.narrow->widen(advanced(weights, index * depth), depth, row);
        call.out()[columns.first + index] = sum_lanes(depth, [=](int64_t i) { return x[i] * row[i]; });
      }
    });
  }

  void add_rows(const KernelCall& call, Range depth, Range columns, StoredRun weights, float* row) const {
    vectorized([&] {
      for (int64_t index = 0; index < depth.size; ++index) {
        machine_.narrow->widen(advanced(weights, index * shape_.columns), columns.size, row);
        add_to(call.out() + columns.first, columns.size,
               [=, x = call.in(0)[depth.first + index]](int64_t i) { return x * row[i]; });
      }
    });
  }

  Product shape_;
  bool is_integer_;
  Machine machine_;
  WeightBands bands_;
};

template <typename Implementation>
Kernel streaming_kernel(const Implementation& product) {
  return {.run = [product](const KernelCall& call) { product.run(call); },
          .scratch_bytes = product.scratch_bytes(),
          .streamed_input = 1};
}

}  // namespace

Kernel integer_product(const Product& product, Machine machine) {
  BATON_CHECK(product.batch == 1 && !product.transpose_a);
  return streaming_kernel(ByteProduct(product, machine));
}

Kernel row_product(const Product& product, bool is_integer, Machine machine) {
  BATON_CHECK(product.batch == 1 && product.rows == 1);
  return streaming_kernel(RowProduct(product, is_integer, machine));
}

}  // namespace baton::cpu
