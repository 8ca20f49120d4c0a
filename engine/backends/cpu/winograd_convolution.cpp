// Spreads Winograd's form of a 3 x 3 convolution over the pool. The input's gradient is such a convolution
// too.
#include <numeric>
#include "baton/engine/backends/cpu/convolution.h"
#include "baton/engine/backends/cpu/tiling.h"

namespace baton::cpu {

namespace {

using Direction = Convolution::Direction;

int64_t tiles_across(const Winograd& task) { return ceil_div(task.out_width, Winograd::kSide); }
int64_t tiles_down(const Winograd& task) { return ceil_div(task.out_height, Winograd::kSide); }
int64_t point_floats(const Winograd& task) {
  return Winograd::kPoints * ((task.channels * task.filters) + Winograd::kSkew);
}
int64_t block_floats(const Winograd& task) {
  return Winograd::kPoints * ((Winograd::kBlock * (task.channels + task.filters)) + (2 * Winograd::kSkew));
}

// A thread takes whole bands of tiles, which are contiguous in the output.
Kernel winograd_filtering(const Convolution& convolution, const Winograd& shape, Machine machine) {
  const int64_t bands = convolution.window.samples * tiles_down(shape);
  const int64_t across = tiles_across(shape);
  const int64_t each =
      std::lcm(across, across < Winograd::kBlock / 4 ? Winograd::kBlock : Winograd::kBlock / 2) / across;
  const auto start_of = [=](int64_t band) {
    const int64_t row =
        (band / tiles_down(shape) * shape.out_height) + (band % tiles_down(shape) * Winograd::kSide);
    return row * shape.out_width * shape.filters;
  };
  const auto run = [=](const KernelCall& call) {
    float* points = call.scratch_floats();
    float* rest = points + point_floats(shape);
    convolution.pack(*machine.routines, call.in(1), rest);
    machine.routines->winograd_weights(shape, rest, convolution.direction == Direction::to_input, points);
    machine.pool->for_each(ceil_div(bands, each), [&](int64_t tile, int thread) {
      const int64_t end = std::min(bands, (tile + 1) * each);
      Winograd task = shape;
      task.first_tile = tile * each * across;
      task.end_tile = end * across;
      task.scratch = rest + (thread * block_floats(shape));
      machine.routines->winograd_filter(task, call.in(0), points, convolution.has_bias ? call.in(2) : nullptr,
                                        call.out());
      call.finished(start_of(tile * each), start_of(end));
    });
  };
  return {.run = run,
          .scratch_bytes =
              float_bytes(point_floats(shape) + std::max(convolution.weight_count(),
                                                         machine.pool->threads() * block_floats(shape))),
          .announces = true};
}

Kernel winograd_correlation(const Convolution& convolution, const Winograd& shape, Machine machine) {
  constexpr int64_t kFewestBlocks = 4;
  const int64_t tiles = convolution.window.samples * tiles_down(shape) * tiles_across(shape);
  const int64_t blocks = ceil_div(tiles, Winograd::kBlock);
  const int64_t parts = count_parts(blocks, kFewestBlocks);
  const int64_t count = convolution.weight_count();
  const int64_t own_floats = point_floats(shape) + block_floats(shape);
  const OrderedSum sum(*machine.pool, parts, count);
  const auto run = [=](const KernelCall& call) {
    float* packed = call.scratch_floats();
    sum.run(packed, packed + count, [&](int64_t tile, int thread, float* part) {
      float* points = packed + count + sum.scratch_floats() + (thread * own_floats);
      Winograd task = shape;
      task.first_tile = blocks * tile / parts * Winograd::kBlock;
      task.end_tile = std::min(tiles, blocks * (tile + 1) / parts * Winograd::kBlock);
      task.scratch = points + point_floats(shape);
      machine.routines->winograd_correlate(task, call.in(1), call.in(0), points);
      machine.routines->winograd_weight_gradient(task, points, part);
    });
    convolution.unpack(*machine.routines, packed, call.out());
  };
  return {run, float_bytes(count + sum.scratch_floats() + (machine.pool->threads() * own_floats))};
}

}  // namespace

std::optional<Kernel> winograd_convolution(const Convolution& convolution, Machine machine) {
  // Above this, the weights at all points no longer stay near the core. Below that, taking them there is not
  // repaid.
  constexpr int64_t kMostPairs = int64_t{128} * 128;
  constexpr int64_t kFewestTiles = 16;
  constexpr int64_t kMultiple = 16;
  const Window& window = convolution.window;
  if (window.kernel != Ints{3, 3} || window.strides != Ints{1, 1} || window.dilations != Ints{1, 1} ||
      convolution.groups > 1 || window.channels % kMultiple != 0 || convolution.filters % kMultiple != 0 ||
      window.channels * convolution.filters > kMostPairs)
    return std::nullopt;
  const Ints& in = window.input;
  const Ints& out = window.output;
  const Ints& pads = window.pads_begin;
  const Winograd shape =
      convolution.direction == Direction::to_input
          ? Winograd{convolution.filters, window.channels, out[0], out[1], in[0], in[1],
                     2 - pads[0],         2 - pads[1]}
          : Winograd{window.channels, convolution.filters, in[0], in[1], out[0], out[1], pads[0], pads[1]};
  const int64_t tiles = tiles_down(shape) * tiles_across(shape);
  const bool halves_the_work =
      2 * Winograd::kPoints * tiles <= window.taps() * shape.out_height * shape.out_width;
  if (!halves_the_work || window.samples * tiles < kFewestTiles) return std::nullopt;
  return (convolution.direction == Direction::to_weights ? winograd_correlation : winograd_filtering)(
      convolution, shape, machine);
}

}  // namespace baton::cpu
