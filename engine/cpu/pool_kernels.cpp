// Pooling over channels-last tensors. A tile is whole samples, so overlapping windows never race.
#include <limits>

#include "baton/engine/cpu/kernels.h"
#include "baton/engine/cpu/taps.h"
#include "baton/engine/cpu/tiling.h"
#include "baton/engine/ops/formulas.h"

namespace baton::cpu {
namespace {

/// Calls `visit(input_offset, output_offset, window_taps)` for each window, where the first offset is the
/// sample's. `cleared`, if given, is shaped like the input and is zeroed first.
template <typename Visit>
void for_windows(Machine machine, const Taps& taps, float* cleared, const Visit& visit) {
  const int64_t sample_elements = taps.input_positions * taps.channels;
  for_ranges(*machine.pool, taps.samples, sample_elements, [=, &taps](int64_t begin, int64_t end) {
    for (int64_t sample = begin; sample < end; ++sample) {
      if (cleared != nullptr) std::fill_n(cleared + (sample * sample_elements), sample_elements, 0.0F);
      for (int64_t position = 0; position < taps.output_positions; ++position) {
        visit(sample * sample_elements, ((sample * taps.output_positions) + position) * taps.channels,
              std::span(taps.at(position), taps.count));
      }
    }
  });
}

using WindowTaps = std::span<const std::int32_t>;

Kernel max_pool(const KernelRequest& request, Machine machine) {
  return {[=, taps = Taps({request.inputs[0].shape, request.attributes})](const KernelCall& call) {
    const int64_t channels = taps.channels;
    for_windows(machine, taps, nullptr,
                [=, x = call.in(0), y = call.out()](int64_t in, int64_t at, WindowTaps window) {
                  float* out = y + at;
                  generate(out, channels, [](int64_t) { return -std::numeric_limits<float>::infinity(); });
                  for (const int64_t tap : window) {
                    if (tap < 0) continue;
                    generate(out, channels,
                             [=](int64_t c) { return formula::max(out[c], x[in + (tap * channels) + c]); });
                  }
                });
  }};
}

// As in PyTorch, the first tap that holds the maximum takes the whole gradient.
Kernel max_pool_gradient(const KernelRequest& request, Machine machine) {
  return {[=, taps = Taps({request.inputs[1].shape, request.attributes})](const KernelCall& call) {
    const int64_t channels = taps.channels;
    const float* g = call.in(0);
    const float* x = call.in(1);
    const float* y = call.in(2);
    float* out = call.out();
    for_windows(machine, taps, out, [=](int64_t in, int64_t at, WindowTaps window) {
      constexpr int64_t kBlock = 256;
      std::array<float, kBlock> unclaimed;
      for (int64_t first = 0; first < channels; first += kBlock) {
        const int64_t count = std::min(kBlock, channels - first);
        generate(unclaimed.data(), count, [=](int64_t c) { return g[at + first + c]; });
        for (const int64_t tap : window) {
          if (tap < 0) continue;
          const int64_t source = in + (tap * channels) + first;
          BATON_SIMD
          for (int64_t c = 0; c < count; ++c) {
            const float left = unclaimed[c];
            const bool wins = x[source + c] == y[at + first + c];
            out[source + c] += wins ? left : 0;
            unclaimed[c] = wins ? 0 : left;
          }
        }
      }
    });
  }};
}

float divisor(WindowTaps window, bool count_padding) {
  const std::int32_t lowest = count_padding ? Taps::kPadding : 0;
  return static_cast<float>(std::ranges::count_if(window, [=](std::int32_t tap) { return tap >= lowest; }));
}

Kernel average_pool(const KernelRequest& request, Machine machine) {
  const bool count_padding = request.attributes.flag("count_padding");
  return {[=, taps = Taps({request.inputs[0].shape, request.attributes})](const KernelCall& call) {
    const int64_t channels = taps.channels;
    for_windows(machine, taps, nullptr,
                [=, x = call.in(0), y = call.out()](int64_t in, int64_t at, WindowTaps window) {
                  float* out = y + at;
                  generate(out, channels, [](int64_t) { return 0.0F; });
                  for (const int64_t tap : window) {
                    if (tap >= 0)
                      add_to(out, channels, [=](int64_t c) { return x[in + (tap * channels) + c]; });
                  }
                  generate(out, channels,
                           [=, count = divisor(window, count_padding)](int64_t c) { return out[c] / count; });
                });
  }};
}

Kernel average_pool_gradient(const KernelRequest& request, Machine machine) {
  const bool count_padding = request.attributes.flag("count_padding");
  return {[=, taps = Taps({request.outputs[0].shape, request.attributes})](const KernelCall& call) {
    const int64_t channels = taps.channels;
    float* out = call.out();
    for_windows(machine, taps, out, [=, g = call.in(0)](int64_t in, int64_t at, WindowTaps window) {
      const float count = divisor(window, count_padding);
      for (const int64_t tap : window) {
        if (tap >= 0)
          add_to(out + in + (tap * channels), channels, [=](int64_t c) { return g[at + c] / count; });
      }
    });
  }};
}

}  // namespace

KernelTable pool_kernels() {
  return {{"MaxPool", max_pool},
          {"MaxPoolGrad", max_pool_gradient},
          {"AveragePool", average_pool},
          {"AveragePoolGrad", average_pool_gradient}};
}

}  // namespace baton::cpu
