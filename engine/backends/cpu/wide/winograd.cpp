// Winograd's convolution, block by block of tiles.
#include "baton/engine/backends/cpu/wide/winograd_products.h"
#include "baton/engine/backends/cpu/wide/winograd_tiles.h"

namespace baton::cpu::BATON_ISA {
namespace {

constexpr int64_t kChunk = Winograd::kChunk;
constexpr int kTaps = 9;

static_assert(kPanelWidth <= kLineFloats || kPanelWidth == kChunk, "a chunk's panels must have one width");

// These two take one channel of a vector of filters.
[[gnu::noinline, gnu::flatten]] void from_weights(const Winograd& task, const float* weights, float* points,
                                                  int64_t stride) {
  std::array<Square, (kTaps + kLanes - 1) / kLanes> taps;
  BATON_UNROLL
  for (int first = 0; first < kTaps; first += kLanes) {
    BATON_UNROLL
    for (int lane = 0; lane < kLanes; ++lane)
      taps[first / kLanes][lane] = Part(kTaps - first).load(weights + (lane * task.filter_stride) + first);
    transpose_square(taps[first / kLanes]);
  }
  const auto tap = [&](int index) { return taps[index / kLanes][index % kLanes]; };
  transform(
      weights_to_points,
      [&, flips = task.flips](int row, int column) {
        return flips ? tap(kTaps - 1 - (row * 3) - column) : tap((row * 3) + column);
      },
      [=](int row, int column, Vector value) { store(points + (((row * kWide) + column) * stride), value); });
}

/// Leaves [tap, filter].
[[gnu::noinline, gnu::flatten]] void to_taps(const float* points, int64_t stride, float* taps) {
  transform(
      points_to_weights,
      [=](int row, int column) { return load(points + (((row * kWide) + column) * stride)); },
      [=](int row, int column, Vector value) { store(taps + (((row * 3) + column) * kLanes), value); });
}

/// A block of tiles, and a square of channels and filters.
class Piece {
 public:
  Piece(const Winograd& task, const TileBlock& block, int64_t channel, int64_t filter)
      : task_(task),
        block_(block),
        channel_(channel),
        channels_(lesser(kChunk, task.channels - channel)),
        filter_(filter),
        filters_(lesser(kChunk, task.filters - filter)),
        inputs_{task.input_points +
                    (channel / kChunk * Winograd::kPoints * ((task.block * kChunk) + Winograd::kSkew)),
                (task.block * channels_) + Winograd::kSkew},
        outputs_{task.output_points, (task.block * filters_) + Winograd::kSkew},
        weights_{task.weight_points, (channels_ * filters_) + Winograd::kSkew} {}

  void take_inputs(const float* x) const {
    const int64_t height = task_.down.inputs;
    const int64_t width = task_.across.inputs;
    for (const Place& place : block_) {
      const int64_t top = place.top - task_.down.padding;
      const int64_t left = place.left - task_.across.padding;
      const int64_t position = (((place.sample * height) + top) * width) + left;
      const Patch<kWide> patch(x + (position * task_.channels) + channel_, width * task_.channels,
                               task_.channels, {-top, height - top}, {-left, width - left}, task_.zeros);
      place.with_points([&]<int Rows, int Columns> {
        to_points<inputs_to_points, Rows, Columns>(
            patch, channels_, {inputs_.data + (place.slot * channels_), inputs_.stride}, 0);
      });
    }
  }

  /// Leaves it in panels.
  void take_gradient(const float* gradient) const {
    const int64_t width = panel_width(filters_);
    for (const Place& place : block_) {
      const Patch<kSide> patch(gradient + first_output(place), task_.across.outputs * task_.out_stride,
                               task_.out_stride, {0, place.rows}, {0, place.columns}, task_.zeros);
      place.with_points([&]<int Rows, int Columns> {
        to_points<outputs_to_points, Rows, Columns>(patch, filters_,
                                                    {outputs_.data + (place.slot * width), outputs_.stride},
                                                    (block_.count() - 1) * width);
      });
    }
  }

  void take_weights(const float* weights) const {
    const float* own = weights + first_weight();
    for (int64_t channel = 0; channel < channels_; ++channel) {
      for (int64_t at = 0; at < filters_; at += kLanes)
        from_weights(task_, own + (channel * task_.channel_stride) + (at * task_.filter_stride),
                     weights_.data + place_in_panels(channel, at, channels_, filters_), weights_.stride);
    }
  }

  /// It adds the weights of the next square to what is fetched meanwhile.
  void filter(const float* weights, FetchQueue& queue) const {
    if (!is_alone()) queue.add(next_weights(weights));
    queue.spread_over(turns());
    for (int point = 0; point < Winograd::kPoints; ++point) {
      multiply_point<false>({.a = inputs_.at(point),
                             .a_stride = channels_,
                             .panels = weights_.at(point),
                             .panel_stride = channels_ * panel_width(filters_),
                             .columns = filters_,
                             .depth = channels_,
                             .out = outputs_.at(point),
                             .accumulates = channel_ > 0},
                            block_.slots(point), queue);
    }
  }

  /// It adds the places of its own weights.
  void correlate(bool accumulates, const float* out, FetchQueue& queue) const {
    if (!is_alone()) queue.add({out + first_weight(), filters_, channels_ * kTaps, task_.filter_stride});
    queue.spread_over(turns_of(Winograd::kPoints * channels_, filters_));
    const int64_t width = panel_width(filters_);
    for (int point = 0; point < Winograd::kPoints; ++point) {
      const Run slots = block_.slots(point);
      multiply_point<true>({.a = inputs_.at(point) + (slots.first * channels_),
                            .a_stride = channels_,
                            .panels = outputs_.at(point) + (slots.first * width),
                            .panel_stride = block_.count() * width,
                            .columns = filters_,
                            .depth = slots.end - slots.first,
                            .out = weights_.at(point),
                            .accumulates = accumulates},
                           {0, channels_}, queue);
    }
  }

  void give_outputs(const float* bias, float* out) const {
    for (const Place& place : block_) {
      const TileOutputs outputs{.corner = out + first_output(place),
                                .row_step = task_.across.outputs * task_.out_stride,
                                .step = task_.out_stride,
                                .rows = place.rows,
                                .columns = place.columns,
                                .bias = bias == nullptr ? task_.zeros : bias + filter_};
      place.with_points([&]<int Rows, int Columns> {
        to_outputs<Rows, Columns>({outputs_.data + (place.slot * filters_), outputs_.stride}, filters_,
                                  outputs);
      });
    }
  }

  // The taps of kLanes channels make whole vectors in each filter's row.
  void give_weights(bool accumulates, float* out) const {
    constexpr int64_t kRun = int64_t{kTaps} * kLanes;
    std::array<float, kRun * kLanes> taps;
    std::array<float, kRun * kLanes> rows;
    for (int64_t at = 0; at < filters_; at += kLanes) {
      for (int64_t first = 0; first < channels_; first += kLanes) {
        for (int64_t channel = 0; channel < kLanes; ++channel)
          to_taps(weights_.data + ((first + channel) * filters_) + at, weights_.stride,
                  &taps[channel * kRun]);
        transpose({kRun, kLanes, taps.data(), kLanes, rows.data(), kRun});
        for (int64_t i = 0; i < kRun * kLanes; i += kLanes) {
          float* to =
              out + first_weight() + ((at + (i / kRun)) * task_.filter_stride) + (first * kTaps) + (i % kRun);
          store(to, accumulates ? load(to) + load(&rows[i]) : load(&rows[i]));
        }
      }
    }
  }

  /// Whether it has all the weights.
  bool is_alone() const { return task_.channels <= kChunk && task_.out_stride <= kChunk; }

 private:
  int64_t first_weight() const { return (channel_ * task_.channel_stride) + (filter_ * task_.filter_stride); }

  int64_t first_output(const Place& place) const {
    const int64_t row = (place.sample * task_.down.outputs) + place.top;
    return (((row * task_.across.outputs) + place.left) * task_.out_stride) + filter_;
  }

  Region next_weights(const float* weights) const {
    const bool wraps = channel_ + kChunk >= task_.channels;
    const float* next = weights + (wraps ? (filter_ + kChunk) * task_.filter_stride
                                         : first_weight() + (kChunk * task_.channel_stride));
    return {next, kChunk, kChunk * kTaps, greater(task_.channel_stride, task_.filter_stride)};
  }

  int64_t turns() const {
    int64_t rows = 0;
    for (int point = 0; point < Winograd::kPoints; ++point)
      rows += block_.slots(point).end - block_.slots(point).first;
    return turns_of(rows, filters_);
  }

  const Winograd& task_;
  const TileBlock& block_;
  int64_t channel_, channels_, filter_, filters_;
  Points inputs_, outputs_, weights_;
};

/// A chunk of the maps' channels in the rows that a block is the first to touch, which are those of the bands
/// of tiles that begin in it.
class NewRows {
 public:
  NewRows(const Winograd& task, int64_t first_tile) : task_(task), first_(first_tile) {}

  Region inputs(const float* x, int64_t channel) const {
    // A band shares two rows with the one above.
    const Run rows = rows_of(task_.down.inputs, 2 - task_.down.padding);
    return region(x + channel, rows, task_.across.inputs, task_.channels - channel, task_.channels);
  }
  Region outputs(const float* out, int64_t filter) const {
    return region(out + filter, rows_of(task_.down.outputs, 0), task_.across.outputs, task_.filters - filter,
                  task_.out_stride);
  }

 private:
  static Region region(const float* data, Run rows, int64_t width, int64_t channels, int64_t stride) {
    return {data + (rows.first * width * stride), (rows.end - rows.first) * width, lesser(kChunk, channels),
            stride};
  }

  /// Counted over the batch.
  Run rows_of(int64_t height, int64_t shift) const {
    const auto row_at = [&](int64_t tile) {
      const int64_t band = (tile + task_.across.tiles - 1) / task_.across.tiles;
      const int64_t top = task_.down.starts[band % task_.down.tiles];
      return (band / task_.down.tiles * height) + (top == 0 ? 0 : lesser(height, top + shift));
    };
    return {row_at(first_), row_at(first_ + task_.block)};
  }

  const Winograd& task_;
  int64_t first_;
};

/// The inputs that the square after this one takes to the points, if any.
Region next_inputs(const Winograd& task, const float* x, int64_t first_tile, int64_t channel,
                   int64_t filter) {
  if (channel + kChunk < task.channels)
    return filter == 0 ? NewRows(task, first_tile).inputs(x, channel + kChunk) : Region{};
  return filter + kChunk >= task.filters ? NewRows(task, first_tile + task.block).inputs(x, 0) : Region{};
}

}  // namespace

void winograd_filter(const Winograd& task, const float* x, const float* weights, bool has_points,
                     const float* bias, float* out) {
  for (int64_t first = task.first_tile; first < task.end_tile; first += task.block) {
    const TileBlock block(task, first);
    const NewRows rows(task, first);
    for (int64_t filter = 0; filter < task.filters; filter += kChunk) {
      for (int64_t channel = 0; channel < task.channels; channel += kChunk) {
        const Piece square(task, block, channel, filter);
        if (filter == 0) square.take_inputs(x);
        if (!has_points || !square.is_alone()) square.take_weights(weights);
        has_points = true;
        const bool completes = channel + kChunk >= task.channels;
        FetchQueue queue;
        if (completes) queue.add(rows.outputs(out, filter));
        // The followers run after the whole block, by when a large one has left the cache again.
        for (int index = 0; square.is_alone() && index < task.companions.count; ++index)
          queue.add(rows.outputs(task.companions.tensors[index] + task.companions.offset, filter));
        queue.add(next_inputs(task, x, first, channel, filter));
        square.filter(weights, queue);
        if (completes) square.give_outputs(bias, out);
      }
    }
  }
}

void winograd_correlate(const Winograd& task, const float* x, const float* gradient, float* out) {
  for (int64_t first = task.first_tile; first < task.end_tile; first += task.block) {
    const TileBlock block(task, first);
    for (int64_t filter = 0; filter < task.filters; filter += kChunk) {
      for (int64_t channel = 0; channel < task.channels; channel += kChunk) {
        const Piece square(task, block, channel, filter);
        if (filter == 0) square.take_inputs(x);
        if (channel == 0) square.take_gradient(gradient);
        FetchQueue queue;
        if (channel + kChunk >= task.channels) {
          queue.add(filter + kChunk < task.filters ? NewRows(task, first).outputs(gradient, filter + kChunk)
                                                   : NewRows(task, first + task.block).outputs(gradient, 0));
        }
        queue.add(next_inputs(task, x, first, channel, filter));
        // A square that is alone stays at the points until the last block.
        const bool is_later = first > task.first_tile;
        square.correlate(is_later && square.is_alone(), out, queue);
        if (!square.is_alone() || first + task.block >= task.end_tile)
          square.give_weights(is_later && !square.is_alone(), out);
      }
    }
  }
}

}  // namespace baton::cpu::BATON_ISA
