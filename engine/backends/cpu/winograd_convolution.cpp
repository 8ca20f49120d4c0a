// Spreads Winograd's form of a 3 x 3 convolution over the pool. The input's gradient is such a convolution
// too.
#include <utility>

#include "baton/engine/backends/cpu/convolution.h"
#include "baton/engine/backends/cpu/packed_matrix.h"
#include "baton/engine/backends/cpu/tiling.h"

namespace baton::cpu {
namespace {

constexpr int64_t kFilterMultiple = 16;

int64_t tiles_across(const Winograd& task) { return ceil_div(task.out_width, Winograd::kSide); }
int64_t tiles_down(const Winograd& task) { return ceil_div(task.out_height, Winograd::kSide); }
bool is_one_square(const Winograd& task) {
  return task.channels <= Winograd::kChunk && task.out_stride <= Winograd::kChunk;
}

/// A thread's scratch.
class PointRoom {
 public:
  explicit PointRoom(const Winograd& task) {
    const auto points = [](int64_t rows, int64_t columns) {
      return Winograd::kPoints * ((rows * std::min(columns, Winograd::kChunk)) + Winograd::kSkew);
    };
    outputs_ = points(std::min(task.channels, Winograd::kChunk), task.out_stride);
    inputs_ = outputs_ + points(task.block, task.out_stride);
    floats_ = inputs_ + (ceil_div(task.channels, Winograd::kChunk) * points(task.block, task.channels));
  }

  int64_t floats() const { return floats_; }
  void give_to(Winograd& task, const KernelCall& call, int thread) const {
    task.weight_points = call.scratch_floats() + (thread * floats_);
    task.output_points = task.weight_points + outputs_;
    task.input_points = task.weight_points + inputs_;
  }

 private:
  int64_t outputs_, inputs_, floats_;
};

/// Announces some filters' outputs in a run of tiles.
void announce_tiles(const Winograd& task, Range filters, const KernelCall& call) {
  const int64_t across = tiles_across(task);
  for (int64_t tile = task.first_tile; tile < task.end_tile;) {
    const int64_t band = tile / across;
    const int64_t end = std::min(task.end_tile, (band + 1) * across);
    const int64_t top = band % tiles_down(task) * Winograd::kSide;
    const int64_t left = (tile - (band * across)) * Winograd::kSide;
    const int64_t right = std::min(task.out_width, (end - (band * across)) * Winograd::kSide);
    const int64_t rows = std::min(Winograd::kSide, task.out_height - top);
    const int64_t start = ((band / tiles_down(task) * task.out_height) + top) * task.out_width;
    const bool is_whole = right - left == task.out_width;
    for (int64_t row = 0; row < (is_whole ? 1 : rows); ++row) {
      const int64_t first = ((start + (row * task.out_width) + left) * task.out_stride) + filters.first;
      announce_runs(call, first, is_whole ? rows * task.out_width : right - left, filters.size,
                    task.out_stride);
    }
    tile = end;
  }
}

/// The filters that each thread takes, where there are too few blocks of tiles for all of them.
int64_t filters_per_thread(const Winograd& task, int64_t sharing) {
  return round_up(ceil_div(task.out_stride, sharing), Winograd::kChunk / 2);
}

/// Of a block. Where the weights are taken to the points for each block, that repays large ones. Otherwise a
/// block's points take the same room in the cache for any number of channels.
int64_t most_tiles(const Winograd& task) {
  return is_one_square(task) ? 24 * Winograd::kChunk / std::max(task.channels, task.out_stride) : 96;
}

Kernel winograd_filtering(Winograd shape, int64_t tiles, Machine machine) {
  const int64_t threads = machine.pool->threads();
  const int64_t most = most_tiles(shape);
  const int64_t blocks = ceil_div(tiles, most);
  const bool shares_filters = !is_one_square(shape) && blocks < threads;
  shape.block = round_up(ceil_div(tiles, shares_filters ? blocks : round_up(blocks, threads)), 4);
  const Range filters{0, shape.out_stride};
  const int64_t width = shares_filters ? filters_per_thread(shape, threads / blocks) : filters.size;
  const PointRoom room(shape);
  const int64_t all_floats = threads * room.floats();
  const auto run = [=](const KernelCall& call) {
    auto* has_points = reinterpret_cast<bool*>(call.scratch_floats() + all_floats);
    std::fill_n(has_points, threads, false);
    machine.pool->for_each(
        ceil_div(tiles, shape.block) * filters.parts(width), [&](int64_t tile, int thread) {
          const Range own = filters.part(tile % filters.parts(width), width);
          Winograd task = shape;
          task.filters = own.size;
          task.first_tile = tile / filters.parts(width) * shape.block;
          task.end_tile = std::min(tiles, task.first_tile + shape.block);
          room.give_to(task, call, thread);
          machine.routines->winograd_filter(task, call.in(0), call.in(1) + (own.first * shape.filter_stride),
                                            std::exchange(has_points[thread], true),
                                            call.inputs.size() == 3 ? call.in(2) + own.first : nullptr,
                                            call.out() + own.first);
          announce_tiles(task, own, call);
        });
  };
  return {.run = run, .scratch_bytes = float_bytes(all_floats) + aligned(threads), .announces = true};
}

// The threads share the tiles if the weights are few, and else the filters.
Kernel winograd_correlation(Winograd shape, int64_t tiles, Machine machine) {
  constexpr int64_t kFewWeights = 9 << 14;
  shape.block = even_size(tiles, std::max<int64_t>(48, most_tiles(shape)), 1);
  const int64_t blocks = ceil_div(tiles, shape.block);
  const int64_t count = shape.out_stride * shape.filter_stride;
  const int64_t parts = count > kFewWeights ? 1 : count_parts(blocks, 3 + (count >> 13));
  const Range filters{0, shape.out_stride};
  const int64_t width =
      is_one_square(shape) ? filters.size : filters_per_thread(shape, machine.pool->threads());
  const PointRoom room(shape);
  const int64_t all_floats = machine.pool->threads() * room.floats();
  const OrderedSum sum(*machine.pool, parts, count);
  const auto correlate = [=](const KernelCall& call, Range own, int64_t part, int thread, float* out) {
    Winograd task = shape;
    task.filters = own.size;
    task.first_tile = blocks * part / parts * shape.block;
    task.end_tile = std::min(tiles, blocks * (part + 1) / parts * shape.block);
    room.give_to(task, call, thread);
    machine.routines->winograd_correlate(task, call.in(1), call.in(0) + own.first,
                                         out + (own.first * shape.filter_stride));
  };
  const auto run = [=](const KernelCall& call) {
    if (parts > 1) {
      return sum.run(
          call.out(), call.scratch_floats() + all_floats,
          [&](int64_t part, int thread, float* out) { correlate(call, filters, part, thread, out); });
    }
    machine.pool->for_each(filters.parts(width), [&](int64_t index, int thread) {
      correlate(call, filters.part(index, width), 0, thread, call.out());
    });
  };
  return {run, float_bytes(all_floats + (parts > 1 ? sum.scratch_floats() : 0))};
}

}  // namespace

std::optional<Kernel> winograd_convolution(const Convolution& convolution, Machine machine) {
  // With fewer tiles, taking the weights to the points is not repaid. In bf16 the points would have to be
  // rounded, which loses too much.
  constexpr int64_t kFewestTiles = 16;
  const bool reverses = convolution.direction == Convolution::Direction::to_input;
  const Window& forward = convolution.window;
  if (forward.kernel != Ints{3, 3} || forward.strides != Ints{1, 1} || forward.dilations != Ints{1, 1} ||
      convolution.groups > 1 || forward.channels % kFilterMultiple != 0 ||
      convolution.filters % kFilterMultiple != 0 || machine.is_bf16())
    return std::nullopt;
  const Window window = reverses ? convolution.reversed_window() : forward;
  const Winograd shape{.channels = window.channels,
                       .out_stride = reverses ? forward.channels : convolution.filters,
                       .in_height = window.input[0],
                       .in_width = window.input[1],
                       .out_height = window.output[0],
                       .out_width = window.output[1],
                       .pad_top = window.pads_begin[0],
                       .pad_left = window.pads_begin[1],
                       .channel_stride = reverses ? convolution.patch() : window.taps(),
                       .filter_stride = reverses ? window.taps() : convolution.patch(),
                       .flips = reverses};
  const int64_t tiles = window.samples * tiles_down(shape) * tiles_across(shape);
  const int64_t direct_terms = window.taps() * window.samples * window.output_positions();
  if (2 * Winograd::kPoints * tiles > direct_terms || tiles < kFewestTiles) return std::nullopt;
  Kernel kernel = convolution.direction == Convolution::Direction::to_weights
                      ? winograd_correlation(shape, tiles, machine)
                      : winograd_filtering(shape, tiles, machine);
  kernel.operations_share =
      static_cast<double>(Winograd::kPoints * tiles) / static_cast<double>(direct_terms);
  return kernel;
}

}  // namespace baton::cpu
