// The inner loops of the CPU back ends: single-threaded, over raw pointers, and compiled once for each
// instruction set from wide/. Those files include this header, so it holds no inline code.
#pragma once

#include <cstdint>

namespace baton::cpu {

/// A row-major matrix, or its transpose.
struct MatrixView {
  const float* data;
  std::int64_t stride;
  bool transposed;
};

/// out[rows, columns] = a[rows, depth] * b[depth, columns], plus the old `out` if `accumulate`. No size is 0.
struct Gemm {
  std::int64_t rows;
  std::int64_t columns;
  std::int64_t depth;
  MatrixView a;
  MatrixView b;
  float* out;
  std::int64_t out_stride;
  bool accumulate;
};

using GemmFunction = void (*)(const Gemm&);

/// A Gemm of one block of the depth, whose `b` has been packed into panels.
struct PanelProduct {
  /// Panels start at multiples of this, whatever the instruction set. Column c starts at `c * depth` floats.
  static constexpr std::int64_t kColumnMultiple = 64;
  /// The scratch holds the rows of `a`, rounded up to that multiple. A line more than the longest block keeps
  /// them from sharing cache sets.
  static constexpr std::int64_t kRowMultiple = 6;
  static constexpr std::int64_t kRowStride = 256 + 16;

  std::int64_t rows;
  std::int64_t columns;
  std::int64_t depth;
  MatrixView a;
  const float* panels;
  float* out;
  std::int64_t out_stride;
  bool accumulate;
  float* scratch;
};

/// to[column, row] = from[row, column].
struct Transposition {
  std::int64_t rows;
  std::int64_t columns;
  const float* from;
  std::int64_t from_stride;
  float* to;
  std::int64_t to_stride;
};

/// Windows over a channels-last tensor. `table[row * taps + tap]` is the position under a tap, or negative
/// for none.
struct Windows {
  const float* data;
  /// From one position to the next, and how many of those values are read.
  std::int64_t stride;
  std::int64_t channels;
  const std::int32_t* table;
  std::int64_t rows;
  std::int64_t taps;
};

/// out[row, filter] = bias[filter] + the sum of windows[row, tap, channel] * weights[channel, tap, filter].
/// In the depthwise form, filter and channel are one, and the weights are [tap, channel].
struct Filtering {
  Windows windows;
  std::int64_t filters;
  const float* weights;
  std::int64_t weight_stride;
  /// May be null.
  const float* bias;
  float* out;
  std::int64_t out_stride;
  /// Where each row goes; null for in order, as the depthwise form needs.
  const std::int32_t* out_rows;
  /// As many as there are channels.
  const float* zeros;
};

/// out[channel, tap, filter] += the sum of windows[row, tap, channel] * gradient[row, filter]. Both have
/// `stride` filters in all.
struct Correlation {
  Windows windows;
  std::int64_t filters;
  const float* gradient;
  float* out;
  std::int64_t stride;
};

/// A 3 x 3 convolution of stride 1, in Winograd's form F(4 x 4, 3 x 3). Channels and filters are multiples
/// of 16. It takes a run of tiles of 4 x 4 outputs, counted row by row over the batch.
struct Winograd {
  static constexpr std::int64_t kSide = 4;
  static constexpr std::int64_t kPoints = 36;
  /// The tiles that are worked on at once, and floats that keep the points' matrices from sharing cache sets.
  static constexpr std::int64_t kBlock = 24;
  static constexpr std::int64_t kSkew = 16;

  std::int64_t channels;
  std::int64_t filters;
  std::int64_t in_height, in_width, out_height, out_width, pad_top, pad_left;
  std::int64_t first_tile = 0;
  std::int64_t end_tile = 0;
  /// kPoints * (kBlock * (channels + filters) + 2 * kSkew) floats.
  float* scratch = nullptr;
};

struct Routines {
  GemmFunction eigen_gemm;
  /// Packs little or nothing, so it is also fast on small and thin matrices.
  GemmFunction direct_gemm;
  /// It sums in blocks of this length, and adds them up in order. The next two give the same bits.
  std::int64_t (*depth_block)(std::int64_t depth);
  void (*pack_panels)(MatrixView b, std::int64_t depth, std::int64_t columns, float* panels);
  void (*multiply_panels)(const PanelProduct&);
  void (*transpose)(const Transposition&);

  void (*filter)(const Filtering&);
  void (*correlate)(const Correlation&);
  void (*filter_depthwise)(const Filtering&);
  void (*correlate_depthwise)(const Correlation&);
  void (*max_pool)(const Windows&, float* out);
  /// Adds each row's gradient to `out` at the first tap that holds its maximum, as PyTorch does.
  void (*max_unpool)(const Windows&, const float* maxima, const float* gradient, float* out);

  /// From [channel, tap, filter] to [point, channel, filter] with kSkew floats after each point, and with the
  /// taps reversed if it `flips`; and a gradient back.
  void (*winograd_weights)(const Winograd&, const float* weights, bool flips, float* points);
  void (*winograd_weight_gradient)(const Winograd&, const float* points, float* weights);
  void (*winograd_filter)(const Winograd&, const float* x, const float* points, const float* bias,
                          float* out);
  /// Writes the gradient of the points.
  void (*winograd_correlate)(const Winograd&, const float* x, const float* gradient, float* points);

  /// For each row: out = x - the row's maximum; x = x / the row's sum; out = y * (g - the sum of g * y).
  void (*subtract_maxima)(std::int64_t rows, std::int64_t width, const float* x, float* out);
  void (*divide_by_sums)(std::int64_t rows, std::int64_t width, float* x);
  void (*softmax_gradient)(std::int64_t rows, std::int64_t width, const float* g, const float* y, float* out);
};

extern const Routines kBaselineRoutines;
extern const Routines kAvx2Routines;
extern const Routines kAvx512Routines;

}  // namespace baton::cpu
