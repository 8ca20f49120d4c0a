// Convolution as a product with the matrix of its windows, [position, tap * channel]. Each group is an item
// of the product's batch. The weights come as [filter, channel, tap], and are first put in the matrix's
// order.
#include "baton/engine/backends/cpu/blocked_product.h"
#include "baton/engine/backends/cpu/convolution.h"
#include "baton/engine/backends/cpu/taps.h"

namespace baton::cpu {
namespace {

Window without_last_axis(Window window) {
  for (Ints* sizes : {&window.input, &window.output, &window.kernel, &window.strides, &window.dilations,
                      &window.pads_begin, &window.pads_end})
    sizes->pop_back();
  return window;
}

/// An Unfolding that owns its table. Copies share that.
struct SlidingWindows {
  SlidingWindows(const Window& window, int64_t groups)
      : lines(without_last_axis(window)),
        unfolding{.stride = window.channels,
                  .channels = window.channels / groups,
                  .lines = lines.at(0),
                  .line_taps = lines.count,
                  .in_lines = lines.input_positions,
                  .out_lines = lines.output_positions,
                  .in_width = window.input.back(),
                  .out_width = window.output.back(),
                  .taps = window.kernel.back(),
                  .step = window.strides.back(),
                  .dilation = window.dilations.back(),
                  .padding = window.pads_begin.back()} {}

  Taps lines;
  Unfolding unfolding;
};

/// The sizes of one group.
struct Group {
  explicit Group(const Convolution& convolution)
      : count(convolution.groups),
        channels(convolution.window.channels / count),
        filters(convolution.filters / count),
        taps(convolution.window.taps()) {}

  int64_t patch() const { return channels * taps; }
  int64_t weights() const { return filters * patch(); }

  int64_t count, channels, filters, taps;
};

/// Writes each group's weights as [filter, tap, channel], or if `reverses` as [last tap first, filter,
/// channel].
void order_weights(const Group& group, bool reverses, Machine machine, const float* weights, float* ordered) {
  const int64_t tap_stride = reverses ? -group.filters * group.channels : group.channels;
  const int64_t each = items_per_tile(group.patch());
  const Range filters{0, group.count * group.filters};
  machine.pool->for_each(filters.parts(each), [&](int64_t tile, int /*thread*/) {
    const Range own = filters.part(tile, each);
    for (int64_t filter = own.first; filter < own.end(); ++filter) {
      int64_t start = filter * group.patch();
      if (reverses)
        start = ((filter / group.filters + 1) * group.weights()) + tap_stride +
                (filter % group.filters * group.channels);
      machine.routines->transpose({group.channels, group.taps, weights + (filter * group.patch()), group.taps,
                                   ordered + start, tap_stride});
    }
  });
}

/// The forward pass, and without strides the input's gradient.
Kernel by_unfolding(const Convolution& convolution, Machine machine) {
  const bool reverses = convolution.direction == Convolution::Direction::to_input;
  const Window window = reverses ? convolution.reversed_window() : convolution.window;
  const Group group(convolution);
  const int64_t columns = reverses ? group.channels : group.filters;
  const int64_t depth = group.weights() / columns;
  const int64_t rows = window.samples * window.output_positions();
  const BlockedProduct blocked({group.count, rows, columns, depth}, machine, true);
  const auto matrices = [=, windows = SlidingWindows(window, group.count)](const KernelCall& call,
                                                                           int64_t item) {
    return Operands{.a = {call.in(0) + (item * windows.unfolding.channels)},
                    .b = {call.scratch_floats() + blocked.scratch_floats() + (item * group.weights()),
                          reverses ? columns : depth, !reverses},
                    .out = call.out() + (item * columns),
                    .out_stride = group.count * columns,
                    .bias = call.inputs.size() == 3 ? call.in(2) + (item * columns) : nullptr,
                    .windows = &windows.unfolding};
  };
  const auto order = [=](const KernelCall& call) {
    order_weights(group, reverses, machine, call.in(1), call.scratch_floats() + blocked.scratch_floats());
  };
  const auto pack = [=](const KernelCall& call, float* packed) {
    order(call);
    blocked.pack([&](int64_t item) { return matrices(call, item); }, packed);
  };
  constexpr int64_t kFewestRowsEach = 24;
  // One after another, narrow groups would each pass over all of the input and the output. But side by side,
  // the threads can only share the rows.
  const bool is_side_by_side = group.count > 1 && columns <= PanelProduct::kColumnMultiple &&
                               rows >= kFewestRowsEach * machine.pool->threads();
  const int64_t common_floats = blocked.scratch_floats() + padded_floats(convolution.weight_count());
  const auto run = [=](const KernelCall& call) {
    const auto operands = [&](int64_t item) { return matrices(call, item); };
    if (is_side_by_side) {
      float* own = call.scratch_floats() + common_floats;
      if (call.packed_weights == nullptr) pack(call, own);
      return blocked.run_side_by_side(operands, call.packed_weights == nullptr ? own : call.packed_weights,
                                      call.scratch_floats(), call);
    }
    if (call.packed_weights == nullptr) order(call);
    blocked.run(operands, call.packed_weights, call.scratch_floats(), &call);
  };
  Kernel kernel{.run = run,
                .scratch_bytes = float_bytes(common_floats + (is_side_by_side ? blocked.packed_floats() : 0)),
                .announces = true};
  if (blocked.repays_keeping()) {
    kernel.packed_bytes = float_bytes(blocked.packed_floats());
    kernel.pack_weights = pack;
  }
  return kernel;
}

/// The input's gradient where there are strides: each window's gradient is added back where it was read. A
/// thread takes whole samples, so that windows which overlap never race.
class Folding {
 public:
  Folding(const Convolution& convolution, Machine machine)
      : window_(convolution.window),
        group_(convolution),
        windows_(window_, group_.count),
        weights_(*machine.multiplier, group_.filters, group_.patch()),
        machine_(machine) {}

  size_t scratch_bytes() const {
    const int64_t ordered = group_.count * group_.weights();
    return float_bytes(packed_floats() + std::max(ordered, machine_.pool->threads() * kThreadFloats));
  }

  void run(const KernelCall& call) const {
    float* packed = call.scratch_floats();
    float* rest = packed + packed_floats();
    order_weights(group_, false, machine_, call.in(1), rest);
    machine_.pool->for_each(group_.count, [&](int64_t item, int /*thread*/) {
      weights_.pack({rest + (item * group_.weights()), group_.patch(), false},
                    packed + (item * packed_floats() / group_.count));
    });
    const Range samples{0, window_.samples};
    const int64_t each = std::min(ceil_div(4 * kRows, window_.output_positions()),
                                  ceil_div(samples.size, machine_.pool->threads()));
    machine_.pool->for_each(samples.parts(each), [&](int64_t tile, int thread) {
      fold_samples(call, samples.part(tile, each), rest + (thread * kThreadFloats));
    });
  }

 private:
  static constexpr int64_t kRows = 96;
  static constexpr int64_t kColumns = 256;
  static constexpr int64_t kStride = kColumns + 16;
  static constexpr int64_t kThreadFloats = PanelProduct::kScratchFloats + (kRows * kStride);

  int64_t packed_floats() const {
    return group_.count * PackedMatrix::most_floats(group_.filters, group_.patch());
  }

  void fold_samples(const KernelCall& call, Range samples, float* scratch) const {
    const int64_t size = window_.input_positions() * window_.channels;
    const int64_t filters = group_.count * group_.filters;
    std::fill_n(call.out() + (samples.first * size), samples.size * size, 0.0F);
    const Range all_rows{samples.first * window_.output_positions(),
                         samples.size * window_.output_positions()};
    const Range all_columns{0, group_.patch()};
    float* buffer = scratch + PanelProduct::kScratchFloats;
    for (int64_t item = 0; item < group_.count; ++item) {
      for (int64_t across = all_columns.parts(kColumns); across-- > 0;) {
        const Range columns = all_columns.part(across, kColumns);
        for (int64_t down = 0; down < all_rows.parts(kRows); ++down) {
          const Range rows = all_rows.part(down, kRows);
          weights_.multiply({call.in(0) + (rows.first * filters) + (item * group_.filters), filters, false},
                            rows.size, call.scratch_floats() + (item * packed_floats() / group_.count),
                            columns, {.data = buffer, .stride = kStride, .is_far = true}, scratch);
          machine_.routines->fold(windows_.unfolding,
                                  {rows.first, rows.size, columns.first, columns.size, buffer, kStride},
                                  call.out() + (item * group_.channels));
        }
      }
    }
    call.finished(samples.first * size, samples.end() * size);
  }

  Window window_;
  Group group_;
  SlidingWindows windows_;
  PackedMatrix weights_;
  Machine machine_;
};

/// The product gives each group's gradient as [tap, channel, filter].
Kernel to_weights(const Convolution& convolution, Machine machine) {
  const Window& window = convolution.window;
  const Group group(convolution);
  const BlockedProduct blocked(
      {group.count, group.patch(), group.filters, window.samples * window.output_positions(), true}, machine,
      true);
  const auto run = [=, windows = SlidingWindows(window, group.count)](const KernelCall& call) {
    float* sums = call.scratch_floats() + blocked.scratch_floats();
    const auto matrices = [&](int64_t item) {
      return Operands{.a = {call.in(1) + (item * group.channels), 0, true},
                      .b = {call.in(0) + (item * group.filters), group.count * group.filters, false},
                      .out = sums + (item * group.weights()),
                      .out_stride = group.filters,
                      .windows = &windows.unfolding};
    };
    blocked.run(matrices, nullptr, call.scratch_floats(), nullptr);
    constexpr int64_t kTileChannels = 16;
    const Range channels{0, group.channels};
    const int64_t each = channels.parts(kTileChannels);
    machine.pool->for_each(group.count * each, [&](int64_t tile, int /*thread*/) {
      const int64_t start = tile / each * group.weights();
      const Range own = channels.part(tile % each, kTileChannels);
      for (int64_t channel = own.first; channel < own.end(); ++channel)
        machine.routines->transpose({group.taps, group.filters, sums + start + (channel * group.filters),
                                     group.channels * group.filters,
                                     call.out() + start + (channel * group.taps), group.patch()});
    });
  };
  return {run, float_bytes(blocked.scratch_floats() + convolution.weight_count())};
}

}  // namespace

Kernel unfolded_convolution(const Convolution& convolution, Machine machine) {
  if (convolution.direction == Convolution::Direction::to_weights) return to_weights(convolution, machine);
  if (convolution.direction == Convolution::Direction::forward ||
      element_count(convolution.window.strides) == 1)
    return by_unfolding(convolution, machine);
  const Folding folding(convolution, machine);
  return {.run = [folding](const KernelCall& call) { folding.run(call); },
          .scratch_bytes = folding.scratch_bytes(),
          .announces = true};
}

}  // namespace baton::cpu
