// The shapes of one product in code/tiled_product.h, and the tiles in which it goes. The host launches by
// them too.
#pragma once

namespace baton::gpu {

struct ProductTiles {
  /// The depth that goes through shared memory at a time.
  static constexpr int kDepth = 32;

  /// With these strides, what a warp reads together lies in different banks.
  static constexpr int stride(int lines, bool is_along_depth) {
    return is_along_depth ? kDepth + 4 : lines + 8;
  }
  static constexpr int floats(int lines, bool is_along_depth) {
    return (is_along_depth ? lines : kDepth) * stride(lines, is_along_depth);
  }
  constexpr int threads() const { return 32 * (rows / warp_rows) * (columns / warp_columns); }

  /// Of the result, for a block and for each of its warps.
  int rows;
  int columns;
  int warp_rows;
  int warp_columns;
  /// How many steps of the depth shared memory holds.
  int stages;
};

/// One spatial axis of a convolution.
struct WindowAxis {
  /// The input's positions fall into as many classes as the stride, and each class is read by its own taps.
  constexpr int class_positions() const { return (input + stride - 1) / stride; }
  constexpr int class_taps() const { return (kernel + stride - 1) / stride; }

  int input = 1;
  int output = 1;
  int kernel = 1;
  int stride = 1;
  int dilation = 1;
  int pad = 0;
};

struct ProductForm {
  /// Of two matrices, or a convolution's, whose rows and columns are then these.
  enum class Kind : char {
    matrices,
    forward,     ///< output positions and filters
    to_input,    ///< input positions, class by class, and channels
    to_weights,  ///< the values of a patch and filters. The result is stored transposed
  };

  constexpr int row_tiles() const { return (rows + tiles.rows - 1) / tiles.rows; }
  constexpr int column_tiles() const { return (columns + tiles.columns - 1) / tiles.columns; }
  constexpr int classes() const { return kind == Kind::to_input ? down.stride * across.stride : 1; }
  constexpr int steps() const { return (depth + ProductTiles::kDepth - 1) / ProductTiles::kDepth; }
  constexpr int part_steps() const { return (steps() + parts - 1) / parts; }
  constexpr int blocks() const { return row_tiles() * column_tiles() * classes() * parts; }
  constexpr int stage_floats() const {
    return ProductTiles::floats(tiles.rows, is_first_along_depth) +
           ProductTiles::floats(tiles.columns, is_second_along_depth);
  }

  Kind kind;
  /// Of each class.
  int rows;
  int columns;
  int depth;
  /// Whether a factor's neighbours in memory are neighbours in the depth. They come in fours either way.
  bool is_first_along_depth;
  bool is_second_along_depth;
  ProductTiles tiles = {};
  /// So many shares of the depth each give a result of their own, which a later kernel adds up.
  int parts = 1;

  int samples = 0;
  int channels = 0;
  int filters = 0;
  WindowAxis down = {};
  WindowAxis across = {};
};

}  // namespace baton::gpu
