#include "baton/engine/backends/cpu/padded_sample.h"

#include <limits>
#include <numeric>

namespace baton::cpu {
namespace {

using Table = PaddedSample::Table;

/// Makes `count` entries of each, for one more axis.
template <typename Entry>
void fan_out(Table& table, int64_t count, const Entry& entry) {
  Table next;
  next.reserve(table.size() * count);
  for (const int64_t earlier : table) {
    for (int64_t index = 0; index < count; ++index)
      next.push_back(static_cast<std::int32_t>(entry(earlier, index)));
  }
  table = std::move(next);
}

/// What takes `value` up to a multiple of `step`.
int64_t shortfall(int64_t value, int64_t step) { return (step - (value % step)) % step; }

/// The numbers from 0 on for a range of the keys, sorted by those.
Table order_by(const Table& keys, Range range) {
  Table order(range.size);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](int64_t index) { return keys[range.first + index]; });
  return order;
}

}  // namespace

PaddedSample::PaddedSample(const Window& window, const Ints& spacing, bool rounds_to_bf16)
    : channels_(window.channels), inputs_(window.input_positions()), rounds_to_bf16_(rounds_to_bf16) {
  Table starts = {0};
  Table phases = {0};
  Table distances = {0};
  Table tap_phases = {0};
  for (size_t axis = 0; axis < window.input.size(); ++axis) {
    const int64_t gap = spacing[axis];
    const int64_t taps = window.kernel[axis];
    const int64_t dilation = window.dilations[axis];
    // With this much more padding, the inputs lie at multiples of the gap.
    const int64_t shift = shortfall(window.pads_begin[axis], gap);
    const auto start = [&](int64_t at) { return (at * window.strides[axis]) + shift; };
    const int64_t size = (start(window.output[axis] - 1) / gap) + ceil_div((taps - 1) * dilation, gap) + 1;
    if (size > std::numeric_limits<std::int32_t>::max() / std::ssize(sources_))
      throw error(Code::limit, "a map of {} is too large with its padding", to_string(window.input));
    fan_out(sources_, size, [&](int64_t earlier, int64_t place) {
      const int64_t at = place - ((window.pads_begin[axis] + shift) / gap);
      return earlier >= 0 && at >= 0 && at < window.input[axis] ? (earlier * window.input[axis]) + at : -1;
    });
    fan_out(starts, window.output[axis],
            [&](int64_t earlier, int64_t at) { return (earlier * size) + (start(at) / gap); });
    fan_out(distances, taps,
            [&](int64_t earlier, int64_t tap) { return (earlier * size) + ceil_div(tap * dilation, gap); });
    // A phase goes by its first tap that meets a value. It may have none.
    const auto phase = [&](int64_t earlier, int64_t window_start) {
      int64_t tap = 0;
      while (tap < taps && (window_start + (tap * dilation)) % gap != 0) ++tap;
      return (earlier * (taps + 1)) + tap;
    };
    fan_out(phases, window.output[axis],
            [&](int64_t earlier, int64_t at) { return phase(earlier, start(at)); });
    fan_out(tap_phases, taps, [&](int64_t earlier, int64_t tap) { return phase(earlier, -tap * dilation); });
  }
  tap_order_ = order_by(tap_phases, {0, std::ssize(tap_phases)});
  for (const int64_t tap : tap_order_) distances_.push_back(distances[tap]);
  std::ranges::sort(tap_phases);

  // A band's copy and outputs should stay in the second cache, but the copy should not consist mostly of what
  // the next band copies too.
  constexpr int64_t kBandFloats = 1 << 15;
  const Range outputs{0, std::ssize(starts)};
  const int64_t places = std::ssize(sources_);
  const int64_t fitting =
      kBandFloats / round_up(channels_, 16) * outputs.size / std::max(places, outputs.size);
  const int64_t rows = std::max({int64_t{1}, fitting, 3 * int64_t{distances.back()} * outputs.size / places});
  const int64_t band_rows = even_size(outputs.size, round_up(rows, 8), 8);
  for (int64_t band = 0; band < outputs.parts(band_rows); ++band)
    add_band(outputs.part(band, band_rows), starts, phases, tap_phases);
}

void PaddedSample::add_band(Range rows, const Table& starts, const Table& phases, const Table& tap_phases) {
  const auto [lowest, highest] = std::ranges::minmax(std::span(starts).subspan(rows.first, rows.size));
  Band band{.rows = rows, .places = {lowest, highest - lowest + std::ranges::max(distances_) + 1}};
  int64_t current = -1;
  for (const std::int32_t row : order_by(phases, rows)) {
    targets_.push_back(row);
    starts_.push_back(starts[rows.first + row] - lowest);
    if (phases[rows.first + row] != current) {
      current = phases[rows.first + row];
      const auto taps = std::ranges::equal_range(tap_phases, current);
      band.phases.push_back(
          {.rows = 0, .first_tap = taps.begin() - tap_phases.begin(), .taps = std::ssize(taps)});
    }
    ++band.phases.back().rows;
  }
  bands_.push_back(std::move(band));
}

int64_t PaddedSample::scratch_floats() const {
  int64_t most_places = 0;
  for (const Band& band : bands_) most_places = std::max(most_places, band.places.size);
  return (most_places + 1) * round_up(channels_, 16);
}

std::pair<Depthwise, int64_t> PaddedSample::task(int64_t band, const float* x, float* scratch) const {
  const int64_t sample = band / bands();
  const Band& own = bands_[band % bands()];
  return {{.data = x + (sample * inputs_ * channels_),
           .channels = channels_,
           .sources = &sources_[own.places.first],
           .places = own.places.size,
           .starts = &starts_[own.rows.first],
           .targets = &targets_[own.rows.first],
           .rows = own.rows.size,
           .tap_distances = distances_.data(),
           .taps = std::ssize(distances_),
           .phases = own.phases.data(),
           .phase_count = std::ssize(own.phases),
           .rounds_to_bf16 = rounds_to_bf16_,
           .scratch = scratch},
          ((sample * std::ssize(starts_)) + own.rows.first) * channels_};
}

}  // namespace baton::cpu
