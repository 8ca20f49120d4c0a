// Spreads a depthwise convolution over the pool, in bands of one sample's output positions.
#include "baton/engine/backends/cpu/convolution.h"
#include "baton/engine/backends/cpu/padded_sample.h"
#include "baton/engine/backends/cpu/tiling.h"
#include "baton/engine/formats/narrow_floats.h"

namespace baton::cpu {
namespace {

Kernel depthwise_filtering(const Convolution& convolution, Machine machine) {
  const Window& window = convolution.window;
  const bool reverses = convolution.direction == Convolution::Direction::to_input;
  const PaddedSample padded(reverses ? convolution.reversed_window() : window,
                            reverses ? window.strides : Ints(window.strides.size(), 1), machine.is_bf16());
  const int64_t count = convolution.weight_count();
  const int64_t own_floats = padded.scratch_floats();
  const size_t scratch_bytes =
      float_bytes((2 * padded_floats(count)) + (machine.pool->threads() * own_floats));
  const auto run = [=, channels = window.channels, taps = window.taps(),
                    bands = window.samples * padded.bands(),
                    is_bf16 = machine.is_bf16()](const KernelCall& call) {
    float* weights = call.scratch_floats();
    float* by_tap = weights + padded_floats(count);
    machine.routines->transpose({channels, taps, call.in(1), taps, by_tap, channels});
    for (int64_t turn = 0; turn < taps; ++turn) {
      const int64_t tap = padded.tap_order()[turn];
      std::copy_n(by_tap + ((reverses ? taps - 1 - tap : tap) * channels), channels,
                  weights + (turn * channels));
    }
    if (is_bf16)
      vectorized([=] { generate(weights, count, [=](int64_t i) { return round_to_bf16(weights[i]); }); });
    machine.pool->for_each(bands, [&](int64_t band, int thread) {
      const auto [task, first] =
          padded.task(band, call.in(0), weights + (2 * padded_floats(count)) + (thread * own_floats));
      machine.routines->filter_depthwise(task, weights, call.inputs.size() == 3 ? call.in(2) : nullptr,
                                         call.out() + first);
      call.finished(first, first + (task.rows * channels));
    });
  };
  return {.run = run, .scratch_bytes = scratch_bytes, .announces = true};
}

Kernel depthwise_correlation(const Convolution& convolution, Machine machine) {
  const Window& window = convolution.window;
  const PaddedSample padded(window, Ints(window.strides.size(), 1), machine.is_bf16());
  const int64_t count = convolution.weight_count();
  const int64_t bands = window.samples * padded.bands();
  const int64_t parts = count_parts(bands, 1);
  const OrderedSum sum(*machine.pool, parts, count);
  const int64_t own_floats = padded.scratch_floats();
  const int64_t shared_floats = padded_floats(count) + sum.scratch_floats();
  const auto run = [=, channels = window.channels, taps = window.taps()](const KernelCall& call) {
    float* total = call.scratch_floats();
    sum.run(total, total + padded_floats(count), [&](int64_t tile, int thread, float* part) {
      std::fill_n(part, count, 0.0F);
      for (int64_t band = bands * tile / parts; band < bands * (tile + 1) / parts; ++band) {
        const auto [task, first] =
            padded.task(band, call.in(1), total + shared_floats + (thread * own_floats));
        machine.routines->correlate_depthwise(task, call.in(0) + first, part);
      }
    });
    machine.routines->transpose({taps, channels, total, channels, call.out(), taps});
  };
  return {run, float_bytes(shared_floats + (machine.pool->threads() * own_floats))};
}

}  // namespace

Kernel depthwise_convolution(const Convolution& convolution, Machine machine) {
  if (convolution.direction == Convolution::Direction::to_weights)
    return depthwise_correlation(convolution, machine);
  return depthwise_filtering(convolution, machine);
}

}  // namespace baton::cpu
