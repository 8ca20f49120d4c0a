// Pooling over channels-last tensors. A tile is whole samples, so overlapping windows never race.

#include "baton/engine/backends/cpu/joined_followers.h"
#include "baton/engine/backends/cpu/taps.h"
#include "baton/engine/backends/cpu/tiling.h"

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

Windows windows_of(const Taps& taps, const float* x, int64_t sample) {
  return {x + (sample * taps.input_positions * taps.channels), taps.channels, taps.at(0),
          taps.output_positions, taps.count};
}

Kernel max_pool(const KernelRequest& request, Machine machine) {
  const Taps taps({request.inputs[0].shape, request.attributes});
  const int64_t size = taps.output_positions * taps.channels;
  const auto range = [=](const KernelCall& call, int64_t begin, int64_t end) {
    for (int64_t sample = begin; sample < end; ++sample)
      machine.routines->max_pool(windows_of(taps, call.in(0), sample), call.out() + (sample * size));
  };
  return {.run = run_in_ranges(*machine.pool, taps.samples, size, range), .announces = true};
}

bool covers_each_position_once(const Taps& taps) {
  std::vector<int> windows(taps.input_positions);
  for (const std::int32_t tap : std::span(taps.at(0), taps.at(taps.output_positions))) {
    if (tap >= 0) ++windows[tap];
  }
  return std::ranges::all_of(windows, [](int count) { return count == 1; });
}

Kernel max_pool_gradient(const KernelRequest& request, Machine machine) {
  const Taps taps({request.inputs[1].shape, request.attributes});
  const int64_t size = taps.input_positions * taps.channels;
  const bool accumulates = !covers_each_position_once(taps);
  const auto range = [=](const KernelCall& call, int64_t begin, int64_t end) {
    const bool has_relu = !call.joined.empty();
    float* result = has_relu ? reinterpret_cast<float*>(call.joined[0].back()) : call.out();
    for (int64_t sample = begin; sample < end; ++sample) {
      const int64_t pooled = sample * taps.output_positions * taps.channels;
      float* out = result + (sample * size);
      if (accumulates) vectorized([=] { generate_streaming(out, size, [](int64_t /*i*/) { return 0.0F; }); });
      machine.routines->max_unpool({.windows = windows_of(taps, call.in(1), sample),
                                    .maxima = call.in(2) + pooled,
                                    .gradient = call.in(0) + pooled,
                                    .out = out,
                                    .accumulates = accumulates,
                                    .is_rectified = has_relu});
    }
  };
  Kernel kernel{.run = run_in_ranges(*machine.pool, taps.samples, size, range), .announces = true};
  // The gradient of a ReLU before the pooling need only look at the maxima, of which there are fewer.
  kernel.join = [run = kernel.run](std::span<const ChainedNode> nodes) {
    const bool has_relu = is_plain(nodes, 1, "ReluGrad") && nodes[0].last_reader == 1 &&
                          nodes[1].inputs == std::vector{nodes[0].result, nodes[0].inputs[1]};
    return has_relu ? JoinedKernel{1, run} : JoinedKernel{};
  };
  return kernel;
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
