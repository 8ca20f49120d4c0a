// Spreads Winograd's form of a 3 x 3 convolution over the pool. The input's gradient is such a convolution
// too.
#include <memory>
#include <utility>

#include "baton/engine/backends/cpu/convolution.h"
#include "baton/engine/backends/cpu/packed_matrix.h"
#include "baton/engine/backends/cpu/tiling.h"

namespace baton::cpu {
namespace {

constexpr int64_t kFilterMultiple = 16;
constexpr int64_t kSmallBlock = 48;

/// An axis in the fewest tiles. The first have four outputs, and as many as may be have three.
class TiledAxis {
 public:
  TiledAxis(const Window& window, size_t index)
      : inputs_(window.input[index]),
        outputs_(window.output[index]),
        padding_(window.pads_begin[index]),
        tiles_(ceil_div(outputs_, Winograd::kSide)),
        whole_(std::max<int64_t>(0, outputs_ - (3 * tiles_))) {
    for (int64_t tile = 0; tile <= tiles_; ++tile)
      starts_.push_back(static_cast<int32_t>(std::min(outputs_, (3 * tile) + std::min(tile, whole_))));
  }

  Winograd::Axis axis() const { return {inputs_, outputs_, padding_, tiles_, starts_.data()}; }
  int64_t points() const { return (5 * tiles_) + whole_; }

 private:
  int64_t inputs_, outputs_, padding_, tiles_, whole_;
  std::vector<int32_t> starts_;
};

/// What a Winograd points to.
struct Tables {
  Tables(const Window& window, int64_t out_stride)
      : down(window, 0), across(window, 1), zeros(6 * std::max(window.channels, out_stride)) {}

  TiledAxis down, across;
  std::vector<float> zeros;
};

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
  const Winograd::Axis& down = task.down;
  const Winograd::Axis& across = task.across;
  for (int64_t tile = task.first_tile; tile < task.end_tile;) {
    const int64_t band = tile / across.tiles;
    const int64_t end = std::min(task.end_tile, (band + 1) * across.tiles);
    const int64_t top = down.starts[band % down.tiles];
    const int64_t rows = down.starts[(band % down.tiles) + 1] - top;
    const int64_t left = across.starts[tile - (band * across.tiles)];
    const int64_t right = across.starts[end - (band * across.tiles)];
    const int64_t start = ((band / down.tiles * down.outputs) + top) * across.outputs;
    const bool is_whole = right - left == across.outputs;
    for (int64_t row = 0; row < (is_whole ? 1 : rows); ++row) {
      const int64_t first = ((start + (row * across.outputs) + left) * task.out_stride) + filters.first;
      announce_runs(call, first, is_whole ? rows * across.outputs : right - left, filters.size,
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
/// block shares the core's cache with the weights' points, and with the rows that are fetched for the next.
int64_t most_tiles(const Winograd& task) {
  if (!is_one_square(task)) return Winograd::kMostTiles;
  return 2 * std::max(task.channels, task.out_stride) <= Winograd::kChunk ? kSmallBlock : kSmallBlock / 2;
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
          task.companions = companions_of(call, own.first);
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
  shape.block = even_size(tiles, std::max(kSmallBlock, most_tiles(shape)), 1);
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
  const int64_t filters = reverses ? forward.channels : convolution.filters;
  const auto tables = std::make_shared<const Tables>(window, filters);
  const Winograd shape{.channels = window.channels,
                       .out_stride = filters,
                       .down = tables->down.axis(),
                       .across = tables->across.axis(),
                       .channel_stride = reverses ? convolution.patch() : window.taps(),
                       .filter_stride = reverses ? window.taps() : convolution.patch(),
                       .flips = reverses,
                       .zeros = tables->zeros.data()};
  const int64_t tiles = window.samples * shape.down.tiles * shape.across.tiles;
  const int64_t direct_terms = window.taps() * window.samples * window.output_positions();
  const int64_t terms = window.samples * tables->down.points() * tables->across.points();
  if (2 * terms > direct_terms || tiles < kFewestTiles) return std::nullopt;
  Kernel kernel = convolution.direction == Convolution::Direction::to_weights
                      ? winograd_correlation(shape, tiles, machine)
                      : winograd_filtering(shape, tiles, machine);
  // The kernel keeps the tables alive.
  kernel.run = [tables, run = std::move(kernel.run)](const KernelCall& call) { run(call); };
  kernel.operations_share = static_cast<double>(terms) / static_cast<double>(direct_terms);
  return kernel;
}

}  // namespace baton::cpu
