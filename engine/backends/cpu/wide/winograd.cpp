// Winograd's convolution, block by block of tiles.
#include "baton/engine/backends/cpu/wide/tile.h"
#include "baton/engine/backends/cpu/wide/winograd_points.h"

namespace baton::cpu::BATON_ISA {
namespace {

constexpr int64_t kChunk = Winograd::kChunk;
constexpr int kTaps = 9;

/// One tile's place in a batch of pictures. It may reach over the edges.
struct Patch {
  Patch(int64_t height, int64_t width, int64_t channels, int64_t sample, int64_t top, int64_t left)
      : start(((((sample * height) + top) * width) + left) * channels),
        row_step(width * channels),
        step(channels),
        rows(inside(top, height)),
        columns(inside(left, width)) {}

  /// A bit for each of the places from `first` on that are within `size`.
  static unsigned inside(int64_t first, int64_t size) {
    const auto below = [=](int64_t end) {
      return end <= first ? 0U : (1U << lesser(end - first, kWide)) - 1;
    };
    return below(size) & ~below(0);
  }
  bool has(int row, int column) const { return (rows >> row & 1U) != 0 && (columns >> column & 1U) != 0; }
  int64_t at(int row, int column) const { return start + (row * row_step) + (column * step); }

  int64_t start, row_step, step;
  unsigned rows, columns;
};

/// Calls `visit(index, sample, top, left)` for a block of tiles.
template <typename Visit>
void for_places(const Winograd& task, int64_t first, int64_t count, const Visit& visit) {
  const int64_t across = (task.out_width + kSide - 1) / kSide;
  const int64_t down = (task.out_height + kSide - 1) / kSide;
  int64_t sample = first / across / down;
  int64_t top = first / across % down * kSide;
  int64_t left = first % across * kSide;
  for (int64_t index = 0; index < count; ++index) {
    visit(index, sample, top, left);
    left += kSide;
    if (left < task.out_width) continue;
    left = 0;
    top += kSide;
    if (top < task.out_height) continue;
    top = 0;
    ++sample;
  }
}

/// A block of tiles at each point: 36 matrices of [tile, channel].
struct Points {
  float* data;
  int64_t stride;

  float* at(int64_t point) const { return data + (point * stride); }
};

// These two take one vector of channels. In a loop, the compiler would first work out and store all
// addresses. Their copy of the patch is one that no store can alias.
template <size_t From, Line<6> (*Rule)(const Line<From>&)>
[[gnu::noinline, gnu::flatten]] void to_points(const Patch& given, const float* values, float* points,
                                               int64_t stride) {
  const Patch patch = given;
  transform(
      Rule,
      [&](int row, int column) {
        // What the tile below will read anew.
        if (column < kSide && row + kSide >= int{From})
          __builtin_prefetch(values + patch.at(row + kSide, column), 0, 2);
        return patch.has(row, column) ? load(values + patch.at(row, column)) : Vector{};
      },
      [&](int row, int column, Vector value) { store(points + (((row * kWide) + column) * stride), value); });
}

[[gnu::noinline, gnu::flatten]] void to_outputs(const Patch& given, const float* points, int64_t stride,
                                                Vector bias, float* out) {
  const Patch patch = given;
  transform(
      points_to_outputs,
      [&](int row, int column) { return load(points + (((row * kWide) + column) * stride)); },
      [&](int row, int column, Vector value) {
        __builtin_prefetch(out + patch.at(row + kSide, column), 0, 2);
        if (patch.has(row, column)) store(out + patch.at(row, column), value + bias);
      });
}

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
  Piece(const Winograd& task, int64_t first_tile, int64_t channel, int64_t filter)
      : task_(task),
        first_(first_tile),
        tiles_(lesser(task.block, task.end_tile - first_tile)),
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
    for_places(task_, first_, tiles_, [&](int64_t index, int64_t sample, int64_t top, int64_t left) {
      const Patch patch(task_.in_height, task_.in_width, task_.channels, sample, top - task_.pad_top,
                        left - task_.pad_left);
      for (int64_t at = 0; at < channels_; at += kLanes)
        to_points<6, inputs_to_points>(patch, x + channel_ + at, inputs_.data + (index * channels_) + at,
                                       inputs_.stride);
    });
  }

  void take_gradient(const float* gradient) const {
    for_outputs([&](const Patch& patch, int64_t index, int64_t at) {
      to_points<4, outputs_to_points>(patch, gradient + filter_ + at,
                                      outputs_.data + place_in_panels(index, at, tiles_, filters_),
                                      outputs_.stride);
    });
  }

  void take_weights(const float* weights) const {
    const float* own = weights + first_weight();
    for (int64_t channel = 0; channel < channels_; ++channel) {
      for (int64_t at = 0; at < filters_; at += kLanes)
        from_weights(task_, own + (channel * task_.channel_stride) + (at * task_.filter_stride),
                     weights_.data + place_in_panels(channel, at, channels_, filters_), weights_.stride);
    }
  }

  /// It fetches the weights of the next square meanwhile.
  void filter(const float* weights) const {
    Lookahead next = next_weights(weights);
    for (int64_t point = 0; point < Winograd::kPoints; ++point) {
      next.fetch();
      multiply_float32({.rows = tiles_,
                        .columns = filters_,
                        .depth = channels_,
                        .a = {inputs_.at(point), channels_},
                        .panels = weights_.at(point),
                        .packed_depth = channels_,
                        .out = outputs_.at(point),
                        .out_stride = filters_,
                        .accumulate = channel_ > 0,
                        .needed_next = inputs_after(point)});
    }
  }

  void correlate(bool accumulates, const float* out) const {
    Lookahead own = is_alone()
                        ? Lookahead{}
                        : Lookahead({out + first_weight(), filters_, channels_ * kTaps, task_.filter_stride},
                                    Winograd::kPoints);
    for (int64_t point = 0; point < Winograd::kPoints; ++point) {
      own.fetch();
      multiply_float32({.rows = channels_,
                        .columns = filters_,
                        .depth = tiles_,
                        .a = {inputs_.at(point), channels_, true},
                        .panels = outputs_.at(point),
                        .packed_depth = tiles_,
                        .out = weights_.at(point),
                        .out_stride = filters_,
                        .accumulate = accumulates,
                        .needed_next = inputs_after(point)});
    }
  }

  void give_outputs(const float* bias, float* out) const {
    for_outputs([&](const Patch& patch, int64_t index, int64_t at) {
      to_outputs(patch, outputs_.data + (index * filters_) + at, outputs_.stride,
                 bias == nullptr ? Vector{} : load(bias + filter_ + at), out + filter_ + at);
    });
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

  Lookahead next_weights(const float* weights) const {
    if (is_alone()) return {};
    const bool wraps = channel_ + kChunk >= task_.channels;
    const float* next = weights + (wraps ? (filter_ + kChunk) * task_.filter_stride
                                         : first_weight() + (kChunk * task_.channel_stride));
    return {{next, kChunk, kChunk * kTaps, greater(task_.channel_stride, task_.filter_stride)},
            Winograd::kPoints};
  }

  // With several chunks of channels, the inputs have left the core's cache.
  Region inputs_after(int64_t point) const {
    return {inputs_.at(point + 1), task_.channels > kChunk ? 1 : 0, tiles_ * channels_};
  }

  template <typename Visit>
  void for_outputs(const Visit& visit) const {
    for_places(task_, first_, tiles_, [&](int64_t index, int64_t sample, int64_t top, int64_t left) {
      const Patch patch(task_.out_height, task_.out_width, task_.out_stride, sample, top, left);
      for (int64_t at = 0; at < filters_; at += kLanes) visit(patch, index, at);
    });
  }

  const Winograd& task_;
  int64_t first_, tiles_, channel_, channels_, filter_, filters_;
  Points inputs_, outputs_, weights_;
};

}  // namespace

void winograd_filter(const Winograd& task, const float* x, const float* weights, bool has_points,
                     const float* bias, float* out) {
  for (int64_t first = task.first_tile; first < task.end_tile; first += task.block) {
    for (int64_t filter = 0; filter < task.filters; filter += kChunk) {
      for (int64_t channel = 0; channel < task.channels; channel += kChunk) {
        const Piece square(task, first, channel, filter);
        if (filter == 0) square.take_inputs(x);
        if (!has_points || !square.is_alone()) square.take_weights(weights);
        has_points = true;
        square.filter(weights);
        if (channel + kChunk >= task.channels) square.give_outputs(bias, out);
      }
    }
  }
}

void winograd_correlate(const Winograd& task, const float* x, const float* gradient, float* out) {
  for (int64_t first = task.first_tile; first < task.end_tile; first += task.block) {
    for (int64_t filter = 0; filter < task.filters; filter += kChunk) {
      for (int64_t channel = 0; channel < task.channels; channel += kChunk) {
        const Piece square(task, first, channel, filter);
        if (filter == 0) square.take_inputs(x);
        if (channel == 0) square.take_gradient(gradient);
        // A square that is alone stays at the points until the last block.
        const bool is_later = first > task.first_tile;
        square.correlate(is_later && square.is_alone(), out);
        if (!square.is_alone() || first + task.block >= task.end_tile)
          square.give_weights(is_later && !square.is_alone(), out);
      }
    }
  }
}

}  // namespace baton::cpu::BATON_ISA
