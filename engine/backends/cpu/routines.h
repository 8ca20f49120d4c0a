// The inner loops of the CPU back ends: single-threaded, over raw pointers, and compiled once for each
// instruction set from wide/. Those files include this header, so it holds no inline code.
//
// Every copy of a routine gives the same bits, except for eigen_gemm. A vector's lanes therefore hold
// different sums, and never parts of one sum unless the routine says so.
#pragma once

#include <cstdint>

namespace baton::cpu {

/// A row-major matrix, or its transpose.
struct MatrixView {
  const float* data = nullptr;
  std::int64_t stride = 0;
  bool transposed = false;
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

/// Runs of floats that lie `stride` apart.
struct Region {
  const float* data = nullptr;
  std::int64_t runs = 0;
  std::int64_t length = 0;
  std::int64_t stride = 0;
};

/// Tensors that are laid out as a routine's result, and that are needed where it has just written.
struct Companions {
  static constexpr int kMost = 4;

  const float* const* tensors = nullptr;
  int count = 0;
  /// The place in them of the routine's first result.
  std::int64_t offset = 0;
};

/// The windows over a channels-last batch, seen as a matrix of [output position, tap * channel]. A line is a
/// run of positions along the last spatial axis.
struct Unfolding {
  /// From one position to the next, and how many of those values are read.
  std::int64_t stride;
  std::int64_t channels;
  /// `lines[output line * line_taps + tap]` is the input line under a tap of the other axes, or negative.
  const std::int32_t* lines;
  std::int64_t line_taps, in_lines, out_lines;
  /// Along a line.
  std::int64_t in_width, out_width, taps, step, dilation, padding;
};

/// A Gemm of one block of the depth, whose `b` has been packed into panels.
struct PanelProduct {
  /// A part of the panels may begin and end at multiples of this, whatever the instruction set.
  static constexpr std::int64_t kColumnMultiple = 64;
  static constexpr std::int64_t kScratchFloats = std::int64_t{48} * (256 + 16);

  std::int64_t rows;
  std::int64_t columns;
  std::int64_t depth;
  MatrixView a;
  const float* panels;
  /// The depth with which they were packed, which may be more than is used.
  std::int64_t packed_depth;
  float* out;
  std::int64_t out_stride;
  bool accumulate;
  /// Optional in float32.
  float* scratch;
  /// It is fetched meanwhile.
  Region needed_next;
  /// If set, `a` is probably not in the cache, and is fetched ahead. This is the `a` of the next product,
  /// which has the same stride.
  const float* next_a = nullptr;
  /// `out` is probably not in the cache, and the rows after it are needed later.
  bool has_far_results = false;
  /// The rows of `out` have room up to a multiple of 16 columns, which may get anything.
  bool has_padded_results = false;
  /// A multiplier may fetch them meanwhile.
  Companions companions;
  /// Only for a multiplier that reads them. `a.data` is then the tensor that they slide over, and the first
  /// factor is the block of their matrix that begins here, or its transpose.
  const Unfolding* windows = nullptr;
  std::int64_t first_position = 0;
  std::int64_t first_column = 0;
};

/// Products in one precision.
///
/// In float32, a block of the depth is one chain of fused multiply-adds from zero, and the blocks are added
/// in order. In bf16 the factors are rounded first. Of each 32 terms, the even and the odd ones make a chain
/// each, and the sum of the two is added to the result. That is what Intel's tiles do, and other processors
/// can follow it at little cost. Blocks are multiples of 32 there, so they do not affect the result.
struct Multiplier {
  static constexpr std::int64_t kLongestBlock = 256;
  static constexpr std::int64_t kLongestBf16Block = 768;

  /// The length of each block but the last.
  std::int64_t (*depth_block)(std::int64_t depth);
  /// What a packed column takes. It is never more than the depth, rounded up to 16.
  std::int64_t (*column_floats)(std::int64_t depth);
  void (*pack)(MatrixView b, std::int64_t depth, std::int64_t columns, float* panels);
  void (*multiply)(const PanelProduct&);
  /// Returns the operations that it has done in registers alone, to be timed as the core's peak.
  double (*spin)();
  /// It is as fast with multiples of so many rows as with more.
  std::int64_t fewest_rows;
  /// It reads a convolution's windows from the tensor if their channels, and the first column, are multiples
  /// of this. With 0, they must be unfolded first.
  std::int64_t window_channels = 0;
};

/// out[row, column] = the sum of data[row_places[row] + term_places[term]] * b[term, column], in one chain,
/// plus any bias. `b` and `out` have no gaps between their rows.
struct GatheredProduct {
  static constexpr std::int64_t kColumnMultiple = 16;

  std::int64_t rows, columns, depth;
  const float* data;
  const std::int32_t* row_places;
  const std::int32_t* term_places;
  const float* b;
  const float* bias = nullptr;
  float* out;
  bool accumulates = false;
  /// It fetches what lies so many floats after those that it touches.
  std::int64_t b_ahead = 0;
  std::int64_t out_ahead = 0;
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

/// A block of an Unfolding's matrix, and a buffer for it whose rows have 16 floats to spare.
struct UnfoldedBlock {
  std::int64_t first_row, rows, first_column, columns;
  float* buffer;
  std::int64_t buffer_stride;
};

/// Windows over a channels-last tensor. `table[row * taps + tap]` is the position under a tap, or negative
/// for none.
struct Windows {
  const float* data;
  std::int64_t channels;
  const std::int32_t* table;
  std::int64_t rows;
  std::int64_t taps;
};

/// Each window's gradient goes to the first tap that holds its maximum, as in PyTorch.
struct Unpooling {
  Windows windows;
  const float* maxima;
  const float* gradient;
  float* out;
  /// Otherwise each window overwrites its places.
  bool accumulates;
  /// Only a maximum above zero passes its gradient on, as a ReLU before the pooling would have it.
  bool is_rectified = false;
};

/// A part of one sample of a depthwise convolution. A line is a run of positions along the last spatial axis.
/// Each line of the outputs consists of the same stretches.
struct Depthwise {
  /// A stretch takes as long as one with so many outputs.
  static constexpr int kNarrow = 4;
  static constexpr int kWide = 7;

  /// Its taps along the line come in runs of 1, 2, 3, 5 or 7, whose inputs follow each other.
  struct Stretch {
    std::int64_t first_output, output_step;
    /// Within a run.
    std::int64_t tap_step;
    std::int64_t first_entry;
    int outputs, runs, length;
    /// Tap t of a run takes the run's input `output * stride + t`. The stride is 1 or 2.
    int stride, inputs;
  };

  /// The sample's inputs, and zeros for one position.
  const float* data;
  const float* zeros;
  std::int64_t channels;
  /// `lines[output line * line_taps + tap]` is the input line under a tap of the other axes, or negative.
  const std::int32_t* lines;
  std::int64_t line_taps, taps, in_width, out_width;
  const Stretch* stretches;
  std::int64_t line_stretches;
  /// Each run has an entry for its first tap, and then one for each input: its place in the line, or
  /// negative.
  const std::int32_t* runs;
  /// Counted over the sample.
  std::int64_t first_stretch, stretch_count;
  /// It fetches as much as it takes, from these on, and from the companions at their offset.
  const float* inputs_ahead;
  const float* outputs_ahead;
  Companions companions;
  float inputs_per_output;
  /// Room for the entries of a stretch's runs, for each of the `line_taps`.
  const float** addresses;
};

/// A 3 x 3 convolution of stride 1, in Winograd's form F(4 x 4, 3 x 3). Channels and filters are multiples of
/// 16. It takes a run of tiles of up to 4 x 4 outputs, counted row by row over the batch. Only a fourth
/// output needs the sixth point of its axis, so a map that 4 does not divide has some tiles of 3.
///
/// At the points the weights are four times their size, and would not stay in any cache. So for each block of
/// tiles they are taken there anew, a square of kChunk channels and filters at a time.
struct Winograd {
  static constexpr std::int64_t kSide = 4;
  static constexpr std::int64_t kPoints = 36;
  static constexpr std::int64_t kChunk = 64;
  static constexpr std::int64_t kMostTiles = 96;
  /// Floats that keep the points' matrices from sharing cache sets.
  static constexpr std::int64_t kSkew = 16;

  struct Axis {
    std::int64_t inputs, outputs, padding, tiles;
    /// Each tile's first output, and then their number.
    const std::int32_t* starts;
  };

  std::int64_t channels;
  /// The filters that the task takes, and all of them.
  std::int64_t filters;
  std::int64_t out_stride;
  Axis down, across;
  /// Where the nine taps of a channel and a filter lie among the weights, and whether they are reversed.
  std::int64_t channel_stride, filter_stride;
  bool flips;
  /// The tiles that are worked on at once.
  std::int64_t block = 0;
  std::int64_t first_tile = 0;
  std::int64_t end_tile = 0;
  /// For kPoints matrices each: a square of weights, a block's outputs for a chunk of filters, and its inputs
  /// for every chunk of channels.
  float* weight_points = nullptr;
  float* output_points = nullptr;
  float* input_points = nullptr;
  /// What stands for a row of padding: zeros for six positions of the inputs or outputs.
  const float* zeros = nullptr;
  /// The outputs' companions, from the task's first filter on.
  Companions companions;
};

/// A run of the blocks of a Philox (base/philox.h), of four words each.
struct RandomBlocks {
  /// `out` needs room for a multiple of so many.
  static constexpr std::int64_t kMultiple = 16;

  std::uint64_t key, round, first;
  std::int64_t count;
  std::uint32_t* out;
};

struct Routines {
  void (*eigen_gemm)(const Gemm&);
  Multiplier float32;
  Multiplier bf16;
  void (*multiply_gathered)(const GatheredProduct&);
  void (*transpose)(const Transposition&);
  void (*draw_blocks)(const RandomBlocks&);

  void (*unfold)(const Unfolding&, const float* x, const UnfoldedBlock&);
  /// Adds the block back. If blocks come with rows rising and columns falling, each element gets its terms in
  /// the order of the rows, however the matrix is divided.
  void (*fold)(const Unfolding&, const UnfoldedBlock&, float* x);
  /// out[row, channel] = the sum of window[row, tap, channel] * weights[tap, channel], plus any bias.
  void (*filter_depthwise)(const Depthwise&, const float* weights, const float* bias, float* out);
  /// out[tap, channel] += the sum of window[row, tap, channel] * gradient[row, channel].
  void (*correlate_depthwise)(const Depthwise&, const float* gradient, float* out);
  void (*max_pool)(const Windows&, float* out);
  void (*max_unpool)(const Unpooling&);

  /// If all weights make one square, `has_points` says that weight_points holds it from an earlier call.
  void (*winograd_filter)(const Winograd&, const float* x, const float* weights, bool has_points,
                          const float* bias, float* out);
  /// Writes the weights' gradient.
  void (*winograd_correlate)(const Winograd&, const float* x, const float* gradient, float* out);

  /// For each row: out = x - the row's maximum; x = x / the row's sum; out = y * (g - the sum of g * y).
  /// These sum in 16 interleaved lanes, as sum_lanes() does.
  void (*subtract_maxima)(std::int64_t rows, std::int64_t width, const float* x, float* out);
  void (*divide_by_sums)(std::int64_t rows, std::int64_t width, float* x);
  void (*softmax_gradient)(std::int64_t rows, std::int64_t width, const float* g, const float* y, float* out);
};

extern const Routines kBaselineRoutines;
extern const Routines kAvx2Routines;
extern const Routines kAvx512Routines;

/// bf16 with the processor's own instructions, from paired/: AVX-512's dot products, and AMX's tiles.
extern const Multiplier kDotMultiplier;
extern const Multiplier kTileMultiplier;

}  // namespace baton::cpu
