// Convolution that reads its windows in place, so it needs no unfolded copy of the input.
#include <numeric>
#include "baton/engine/backends/cpu/convolution.h"
#include "baton/engine/backends/cpu/taps.h"
#include "baton/engine/backends/cpu/tiling.h"

namespace baton::cpu {

namespace {

using Direction = Convolution::Direction;
using Table = std::vector<std::int32_t>;

constexpr int64_t kBlockRows = 192;

/// The windows of a few samples, a divisor of the batch, so that one table serves all of it. For the input's
/// gradient, each input position has a window over the output.
struct Layout {
  explicit Layout(const Convolution& convolution);
  void sort_by_phase(const Window& window);

  int64_t blocks() const { return bundles * ceil_div(rows, block_rows); }

  int64_t taps = 0;
  int64_t bundles = 0;
  /// In a bundle: the positions that are read, and the windows.
  int64_t positions = 0;
  int64_t rows = 0;
  int64_t block_rows = kBlockRows;
  Table table;
  Table out_rows;
};

Layout::Layout(const Convolution& convolution) : taps(convolution.window.taps()) {
  const Taps one(convolution.window);
  const bool inverts = convolution.direction == Direction::to_input;
  const int64_t read = inverts ? one.output_positions : one.input_positions;
  const int64_t written = inverts ? one.input_positions : one.output_positions;
  int64_t samples =
      std::clamp<int64_t>(kBlockRows / std::max<int64_t>(written, 1), 1, std::max<int64_t>(one.samples, 1));
  while (one.samples % samples != 0) --samples;
  bundles = one.samples / samples;
  positions = samples * read;
  rows = samples * written;
  block_rows = ceil_div(ceil_div(rows + 1, std::max<int64_t>(1, rows / kBlockRows)), 12) * 12;
  table.assign(rows * taps, Taps::kPadding);
  for (int64_t sample = 0; sample < samples; ++sample) {
    for (int64_t out = 0; out < one.output_positions; ++out) {
      for (int64_t tap = 0; tap < taps; ++tap) {
        if (const int64_t in = one.at(out)[tap]; in >= 0)
          table[(((sample * written) + (inverts ? in : out)) * taps) + tap] =
              static_cast<std::int32_t>((sample * read) + (inverts ? out : in));
      }
    }
  }
  if (inverts && !convolution.is_depthwise() && element_count(convolution.window.strides) > 1)
    sort_by_phase(convolution.window);
}

// With a stride, most taps of a position meet no output. Positions that lack the same ones go together, so
// that a tile can skip them.
void Layout::sort_by_phase(const Window& window) {
  const auto phase_of = [&](int64_t position) {
    int64_t phase = 0;
    for (size_t axis = window.input.size(); axis-- > 0; position /= window.input[axis])
      phase = (phase * window.strides[axis]) + (position % window.input[axis] % window.strides[axis]);
    return phase;
  };
  out_rows.resize(rows);
  std::iota(out_rows.begin(), out_rows.end(), 0);
  std::ranges::stable_sort(out_rows, {}, phase_of);
  const Table unsorted = table;
  for (int64_t row = 0; row < rows; ++row)
    std::copy_n(&unsorted[out_rows[row] * taps], taps, &table[row * taps]);
  block_rows = rows;
}

/// The windows of one block over a tensor with this many channels, and the number of its first row in the
/// whole batch.
std::pair<Windows, int64_t> block_at(const Layout& layout, int64_t block, const float* data, int64_t channels,
                                     int64_t groups) {
  const int64_t each = ceil_div(layout.rows, layout.block_rows);
  const int64_t first = block % each * layout.block_rows;
  return {{data + (block / each * layout.positions * channels), channels, channels / groups,
           &layout.table[first * layout.taps], std::min(layout.block_rows, layout.rows - first), layout.taps},
          (block / each * layout.rows) + first};
}

Kernel filtering(const Convolution& convolution, Machine machine) {
  const bool inverts = convolution.direction == Direction::to_input;
  const int64_t channels = inverts ? convolution.filters : convolution.window.channels;
  const int64_t filters = inverts ? convolution.window.channels : convolution.filters;
  const int64_t groups = convolution.is_depthwise() ? 1 : convolution.groups;
  const auto routine =
      convolution.is_depthwise() ? machine.routines->filter_depthwise : machine.routines->filter;
  const int64_t width = filters / groups;
  const auto run = [=, layout = Layout(convolution),
                    zeros = std::vector<float>(channels / groups)](const KernelCall& call) {
    float* packed = call.scratch_floats();
    convolution.pack(*machine.routines, call.in(1), packed);
    machine.pool->for_each(layout.blocks(), [&](int64_t block, int /*thread*/) {
      auto [windows, first] = block_at(layout, block, call.in(0), channels, groups);
      for (int64_t group = 0; group < groups; ++group, windows.data += windows.channels) {
        routine({windows, width, packed + (group * width * (inverts ? windows.channels * layout.taps : 1)),
                 inverts ? width : filters, convolution.has_bias ? call.in(2) + (group * width) : nullptr,
                 call.out() + (first * filters) + (group * width), filters,
                 layout.out_rows.empty() ? nullptr : layout.out_rows.data(), zeros.data()});
      }
      call.finished(first * filters, (first + windows.rows) * filters);
    });
  };
  return {.run = run, .scratch_bytes = float_bytes(convolution.weight_count()), .announces = true};
}

Kernel correlation(const Convolution& convolution, Machine machine) {
  constexpr int64_t kFewestBlocks = 2;
  const Layout layout(convolution);
  const int64_t count = convolution.weight_count();
  const int64_t filters = convolution.filters;
  const int64_t groups = convolution.is_depthwise() ? 1 : convolution.groups;
  const auto routine =
      convolution.is_depthwise() ? machine.routines->correlate_depthwise : machine.routines->correlate;
  const int64_t parts = count_parts(layout.blocks(), kFewestBlocks);
  const OrderedSum sum(*machine.pool, parts, count);
  const auto run = [=](const KernelCall& call) {
    float* packed = call.scratch_floats();
    sum.run(packed, packed + padded_floats(count), [&](int64_t tile, int /*thread*/, float* part) {
      std::fill_n(part, count, 0.0F);
      for (int64_t block = layout.blocks() * tile / parts; block < layout.blocks() * (tile + 1) / parts;
           ++block) {
        auto [windows, first] = block_at(layout, block, call.in(1), convolution.window.channels, groups);
        for (int64_t column = 0; column < filters;
             column += filters / groups, windows.data += windows.channels)
          routine(
              {windows, filters / groups, call.in(0) + (first * filters) + column, part + column, filters});
      }
    });
    convolution.unpack(*machine.routines, packed, call.out());
  };
  return {run, float_bytes(padded_floats(count) + sum.scratch_floats())};
}

}  // namespace

Kernel direct_convolution(const Convolution& convolution, Machine machine) {
  return (convolution.direction == Direction::to_weights ? correlation : filtering)(convolution, machine);
}

}  // namespace baton::cpu
