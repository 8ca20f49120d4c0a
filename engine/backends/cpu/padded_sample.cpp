#include "baton/engine/backends/cpu/padded_sample.h"

#include <limits>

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

}  // namespace

PaddedSample::PaddedSample(const Window& window)
    : channels_(window.channels), inputs_(window.input_positions()) {
  Table sources = {0};
  Table taps = {0};
  for (size_t axis = 0; axis < window.input.size(); ++axis) {
    const int64_t stride = window.strides[axis];
    const int64_t dilation = window.dilations[axis];
    const int64_t size = ((window.output[axis] - 1) * stride) + ((window.kernel[axis] - 1) * dilation) + 1;
    if (size > std::numeric_limits<std::int32_t>::max() / std::ssize(sources) / channels_)
      throw error(Code::limit, "a map of {} is too large with its padding", to_string(window.input));
    fan_out(sources, size, [&](int64_t earlier, int64_t place) {
      const int64_t at = place - window.pads_begin[axis];
      return earlier >= 0 && at >= 0 && at < window.input[axis] ? (earlier * window.input[axis]) + at : -1;
    });
    fan_out(starts_, window.output[axis],
            [&](int64_t earlier, int64_t at) { return (earlier * size) + (at * stride); });
    fan_out(taps, window.kernel[axis],
            [&](int64_t earlier, int64_t tap) { return (earlier * size) + (tap * dilation); });
  }
  // A band's copy should stay in the cache, but not consist mostly of what the next band copies too.
  constexpr int64_t kFewestWindows = 1024;
  const Range all{0, std::ssize(starts_)};
  const int64_t overlapping = int64_t{taps.back()} * all.size / std::ssize(sources);
  const int64_t each = even_size(all.size, std::max(kFewestWindows, 3 * overlapping), 1);
  for (int64_t index = 0; index < all.parts(each); ++index)
    add_band(all.part(index, each), sources, taps.back() + 1);
  for (int64_t channel = 0; channel < channels_; ++channel) {
    for (const int64_t tap : taps)
      distances_.push_back(static_cast<std::int32_t>((tap * channels_) + channel));
  }
}

void PaddedSample::add_band(Range windows, const Table& sources, int64_t reach) {
  const int64_t first = starts_[windows.first];
  const int64_t places = starts_[windows.end() - 1] + reach - first;
  for (std::int32_t& start : std::span(starts_).subspan(windows.first, windows.size))
    start = static_cast<std::int32_t>((start - first) * channels_);
  std::vector<Piece> pieces;
  for (int64_t place = 0; place < places; ++place) {
    const int64_t source = sources[first + place];
    if (source < 0) continue;
    const bool goes_on = place > 0 && source > 0 && sources[first + place - 1] == source - 1;
    if (!goes_on) pieces.push_back({source * channels_, place * channels_, 0});
    pieces.back().count += channels_;
  }
  bands_.push_back({windows, places * channels_, std::move(pieces)});
  copy_floats_ = std::max(copy_floats_, places * channels_);
}

PaddedSample::Windows PaddedSample::copy(int64_t band, const float* x, float* to) const {
  const int64_t sample = band / bands();
  const Band& own = bands_[band % bands()];
  int64_t written = 0;
  for (const Piece& piece : own.pieces) {
    std::fill(to + written, to + piece.to, 0.0F);
    std::copy_n(x + (sample * inputs_ * channels_) + piece.from, piece.count, to + piece.to);
    written = piece.to + piece.count;
  }
  std::fill(to + written, to + own.floats, 0.0F);
  return {&starts_[own.windows.first],
          {(sample * std::ssize(starts_)) + own.windows.first, own.windows.size}};
}

}  // namespace baton::cpu
