#include "baton/engine/backends/cpu/taps.h"

#include <algorithm>

namespace baton::cpu {

// Built one axis at a time: each entry of the table so far fans out over the next axis's outputs and taps.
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
    std::vector<std::int32_t> next;
    next.reserve(table.size() * window.output[axis] * window.kernel[axis]);
    for (int64_t row = 0; row < std::ssize(table); row += taps_so_far) {
      for (int64_t output = 0; output < window.output[axis]; ++output) {
        for (int64_t earlier = row; earlier < row + taps_so_far; ++earlier) {
          for (int64_t tap = 0; tap < window.kernel[axis]; ++tap)
            next.push_back(extend(table[earlier], output, tap));
        }
      }
    }
    table = std::move(next);
    taps_so_far *= window.kernel[axis];
  }
  table_ = std::make_shared<const std::vector<std::int32_t>>(std::move(table));
}

}  // namespace baton::cpu
