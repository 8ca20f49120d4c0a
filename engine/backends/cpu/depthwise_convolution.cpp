// Spreads a depthwise convolution over the pool, in bands of one sample's output positions.
#include <limits>

#include "baton/engine/backends/cpu/convolution.h"
#include "baton/engine/backends/cpu/packed_matrix.h"
#include "baton/engine/backends/cpu/tiling.h"
#include "baton/engine/formats/narrow_floats.h"

namespace baton::cpu {
namespace {

/// The tables of a sample's padded copy, for any number of spatial axes.
class PaddedSample {
 public:
  /// `spacing` spreads the inputs out, with zeros between them.
  PaddedSample(const Window& window, const Ints& spacing, bool rounds_to_bf16)
      : channels_(window.channels), inputs_(window.input_positions()), rounds_to_bf16_(rounds_to_bf16) {
    for (size_t axis = 0; axis < window.input.size(); ++axis) {
      const int64_t size = ((window.output[axis] - 1) * window.strides[axis]) +
                           ((window.kernel[axis] - 1) * window.dilations[axis]) + 1;
      if (size > std::numeric_limits<std::int32_t>::max() / std::ssize(sources_))
        throw error(Code::limit, "a map of {} is too large with its padding", to_string(window.input));
      sources_ = fan_out(sources_, size, [&](int64_t earlier, int64_t place) {
        const int64_t at = place - window.pads_begin[axis];
        const bool is_input =
            earlier >= 0 && at >= 0 && at % spacing[axis] == 0 && at / spacing[axis] < window.input[axis];
        return is_input ? (earlier * window.input[axis]) + (at / spacing[axis]) : -1;
      });
      starts_ = fan_out(starts_, window.output[axis], [&](int64_t earlier, int64_t at) {
        return (earlier * size) + (at * window.strides[axis]);
      });
      distances_ = fan_out(distances_, window.kernel[axis], [&](int64_t earlier, int64_t tap) {
        return (earlier * size) + (tap * window.dilations[axis]);
      });
    }
    // A band's copy should stay in the second cache, but not consist mostly of what the next band copies too.
    constexpr int64_t kBandFloats = 1 << 15;
    const int64_t places =
        std::max<int64_t>(kBandFloats / round_up(channels_, 16), 3 * int64_t{distances_.back()});
    const int64_t rows = std::max<int64_t>(1, places * outputs() / std::ssize(sources_));
    band_rows_ = even_size(outputs(), round_up(rows, 8), 8);
    for (int64_t band = 0; band < bands(); ++band)
      most_places_ = std::max(most_places_, places_of(rows_of(band)));
  }

  int64_t outputs() const { return std::ssize(starts_); }
  /// Of each sample.
  int64_t bands() const { return ceil_div(outputs(), band_rows_); }
  int64_t scratch_floats() const { return (most_places_ + 1) * round_up(channels_, 16); }

  /// For a band that is counted over the batch: its task, and the first of its elements in the output.
  std::pair<Depthwise, int64_t> task(int64_t band, const float* x, float* scratch) const {
    const int64_t sample = band / bands();
    const Range rows = rows_of(band % bands());
    return {{.data = x + (sample * inputs_ * channels_),
             .channels = channels_,
             .sources = &sources_[starts_[rows.first]],
             .places = places_of(rows),
             .starts = &starts_[rows.first],
             .first_place = starts_[rows.first],
             .rows = rows.size,
             .tap_distances = distances_.data(),
             .taps = std::ssize(distances_),
             .rounds_to_bf16 = rounds_to_bf16_,
             .scratch = scratch},
            ((sample * outputs()) + rows.first) * channels_};
  }

 private:
  using Table = std::vector<std::int32_t>;

  /// Makes `count` entries of each, for one more axis.
  template <typename Entry>
  static Table fan_out(const Table& table, int64_t count, const Entry& entry) {
    Table next;
    next.reserve(table.size() * count);
    for (const int64_t earlier : table) {
      for (int64_t index = 0; index < count; ++index)
        next.push_back(static_cast<std::int32_t>(entry(earlier, index)));
    }
    return next;
  }

  Range rows_of(int64_t band) const { return Range{0, outputs()}.part(band, band_rows_); }
  int64_t places_of(Range rows) const {
    return starts_[rows.end() - 1] - starts_[rows.first] + distances_.back() + 1;
  }

  int64_t channels_;
  int64_t inputs_;
  bool rounds_to_bf16_;
  Table sources_ = {0};
  Table starts_ = {0};
  Table distances_ = {0};
  int64_t band_rows_ = 0;
  int64_t most_places_ = 0;
};

Kernel depthwise_filtering(const Convolution& convolution, Machine machine) {
  const Window& window = convolution.window;
  const bool reverses = convolution.direction == Convolution::Direction::to_input;
  const PaddedSample padded(reverses ? convolution.reversed_window() : window,
                            reverses ? window.strides : Ints(window.strides.size(), 1), machine.is_bf16());
  const int64_t count = convolution.weight_count();
  const int64_t own_floats = padded.scratch_floats();
  const size_t scratch_bytes = float_bytes(padded_floats(count) + (machine.pool->threads() * own_floats));
  const auto run = [=, channels = window.channels, taps = window.taps(),
                    bands = window.samples * padded.bands(),
                    is_bf16 = machine.is_bf16()](const KernelCall& call) {
    float* weights = call.scratch_floats();
    machine.routines->transpose({channels, taps, call.in(1), taps,
                                 reverses ? weights + count - channels : weights,
                                 reverses ? -channels : channels});
    if (is_bf16)
      vectorized([=] { generate(weights, count, [=](int64_t i) { return round_to_bf16(weights[i]); }); });
    machine.pool->for_each(bands, [&](int64_t band, int thread) {
      const auto [task, first] =
          padded.task(band, call.in(0), weights + padded_floats(count) + (thread * own_floats));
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
  const int64_t shared_floats = padded_floats(count) + sum.scratch_floats();
  const auto run = [=, channels = window.channels, taps = window.taps()](const KernelCall& call) {
    float* total = call.scratch_floats();
    sum.run(total, total + padded_floats(count), [&](int64_t tile, int thread, float* part) {
      std::fill_n(part, count, 0.0F);
      for (int64_t band = bands * tile / parts; band < bands * (tile + 1) / parts; ++band) {
        const auto [task, first] =
            padded.task(band, call.in(1), total + shared_floats + (thread * padded.scratch_floats()));
        machine.routines->correlate_depthwise(task, call.in(0) + first, part);
      }
    });
    machine.routines->transpose({taps, channels, total, channels, call.out(), taps});
  };
  return {run, float_bytes(shared_floats + (machine.pool->threads() * padded.scratch_floats()))};
}

}  // namespace

Kernel depthwise_convolution(const Convolution& convolution, Machine machine) {
  if (convolution.direction == Convolution::Direction::to_weights)
    return depthwise_correlation(convolution, machine);
  return depthwise_filtering(convolution, machine);
}

}  // namespace baton::cpu
