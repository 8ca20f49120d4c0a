#include "baton/engine/backends/cpu/taps.h"

#include <algorithm>

namespace baton::cpu {

Taps::Taps(const Window& window)
    : count(window.taps()),
      samples(window.samples),
      channels(window.channels),
      input_positions(window.input_positions()),
      output_positions(window.output_positions()) {
  std::vector<std::int32_t> table = {0};
  int64_t taps_so_far = 1;
  for (size_t axis = 0; axis < window.input.size(); ++axis) {
    const int64_t size = window.input[axis];
    const auto extend = [&](std::int32_t earlier, int64_t output, int64_t tap) {
      const int64_t at =
          (output * window.strides[axis]) + (tap * window.dilations[axis]) - window.pads_begin[axis];
      if (at >= size + window.pads_end[axis]) return kOutside;
      if (at < 0 || at >= size || earlier < 0) return std::min(earlier, kPadding);
      return static_cast<std::int32_t>((earlier * size) + at);
    };
    table = fan_out(table, taps_so_far, window.output[axis], window.kernel[axis], extend);
    taps_so_far *= window.kernel[axis];
  }
  table_ = std::make_shared<const std::vector<std::int32_t>>(std::move(table));
}

}  // namespace baton::cpu
