// The second factor of a product, copied into the order in which a Multiplier reads it: block by block of
// the depth, and within a block panel by panel.
#pragma once

#include <algorithm>

#include "baton/engine/backends/cpu/routines.h"
#include "baton/engine/base/tensor.h"

namespace baton::cpu {

constexpr int64_t round_up(int64_t count, int64_t multiple) { return ceil_div(count, multiple) * multiple; }

/// The size of about equal parts, of which none is over `most`. That must be a `multiple` too.
constexpr int64_t even_size(int64_t total, int64_t most, int64_t multiple) {
  return round_up(ceil_div(total, ceil_div(total, most)), multiple);
}

struct Range {
  int64_t first = 0;
  int64_t size = 0;

  int64_t end() const { return first + size; }
  int64_t parts(int64_t part_size) const { return ceil_div(size, part_size); }
  Range part(int64_t index, int64_t part_size) const {
    return {first + (index * part_size), std::min(part_size, size - (index * part_size))};
  }
};

/// The matrix from this row and column on.
inline MatrixView corner(MatrixView matrix, int64_t top, int64_t left) {
  matrix.data += matrix.transposed ? (left * matrix.stride) + top : (top * matrix.stride) + left;
  return matrix;
}

inline Region region_of(MatrixView matrix, Range rows, Range columns) {
  const float* data = corner(matrix, rows.first, columns.first).data;
  if (matrix.transposed) return {data, columns.size, rows.size, matrix.stride};
  return {data, rows.size, columns.size, matrix.stride};
}

/// Where a product goes.
struct Target {
  float* data = nullptr;
  int64_t stride = 0;
  bool accumulates = false;
  /// The first factor is probably not in the cache, and the rows after it are needed later.
  bool is_far = false;
  /// As in PanelProduct.
  bool is_padded = false;
  /// It is fetched meanwhile, some of its runs in each block.
  Region needed_next;
};

/// The layout alone. Its methods take the memory.
class PackedMatrix {
 public:
  PackedMatrix(const Multiplier& multiplier, int64_t depth, int64_t columns)
      : PackedMatrix(multiplier, depth, columns, multiplier.depth_block(depth)) {}
  /// For a part of a matrix that has blocks of this length.
  PackedMatrix(const Multiplier& multiplier, int64_t depth, int64_t columns, int64_t block)
      : multiplier_(&multiplier), depth_(depth), columns_(columns), block_(block) {}

  /// Enough for any multiplier, so that a plan made on one processor holds on another.
  static int64_t most_floats(int64_t depth, int64_t columns) {
    return round_up(depth, 16) * round_up(columns, 32);
  }

  int64_t blocks() const { return ceil_div(depth_, block_); }
  Range block(int64_t index) const { return Range{0, depth_}.part(index, block_); }
  /// Of a block's panels, from a column on that is a multiple of PanelProduct::kColumnMultiple.
  int64_t offset(int64_t index, int64_t column) const {
    return (index * multiplier_->column_floats(block_) * round_up(columns_, 32)) +
           (column * multiplier_->column_floats(block(index).size));
  }

  void pack(MatrixView matrix, float* packed) const {
    for (int64_t index = 0; index < blocks(); ++index) pack(matrix, index, {0, columns_}, packed);
  }
  void pack(MatrixView matrix, int64_t index, Range columns, float* packed) const {
    multiplier_->pack(corner(matrix, block(index).first, columns.first), block(index).size, columns.size,
                      packed + offset(index, columns.first));
  }

  /// Multiplies `rows` of `a` with some columns, and with the first `depth` rows if that is given. `scratch`
  /// is a PanelProduct's.
  void multiply(MatrixView a, int64_t rows, const float* packed, Range columns, Target out, float* scratch,
                int64_t depth = INT64_MAX) const {
    for (int64_t index = 0; index < blocks() && block(index).first < depth; ++index) {
      const Range part = block(index);
      const Region& next = out.needed_next;
      const int64_t first_run = next.runs * index / blocks();
      multiplier_->multiply(
          {.rows = rows,
           .columns = columns.size,
           .depth = std::min(part.size, depth - part.first),
           .a = corner(a, 0, part.first),
           .panels = packed + offset(index, columns.first),
           .packed_depth = part.size,
           .out = out.data,
           .out_stride = out.stride,
           .accumulate = out.accumulates || index > 0,
           .scratch = scratch,
           .needed_next = {next.data + (first_run * next.stride),
                           (next.runs * (index + 1) / blocks()) - first_run, next.length, next.stride},
           .next_a = out.is_far ? corner(a, rows, part.first).data : nullptr,
           .has_padded_results = out.is_padded});
    }
  }

 private:
  const Multiplier* multiplier_;
  int64_t depth_;
  int64_t columns_;
  int64_t block_;
};

}  // namespace baton::cpu
