// For each output position of a window, the input position under each of its taps. With this table the
// convolution and pooling kernels need not know how many spatial axes there are.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "baton/engine/primitives/window.h"

namespace baton::cpu {

/// A table of taps is built one axis at a time. Each entry so far, of which a row has `taps_so_far`, fans out
/// over the next axis's outputs and taps, as `extend(entry, output, tap)`.
template <typename Extend>
std::vector<std::int32_t> fan_out(const std::vector<std::int32_t>& table, int64_t taps_so_far,
                                  int64_t outputs, int64_t taps, const Extend& extend) {
  std::vector<std::int32_t> next;
  next.reserve(table.size() * outputs * taps);
  for (int64_t row = 0; row < std::ssize(table); row += taps_so_far) {
    for (int64_t output = 0; output < outputs; ++output) {
      for (int64_t earlier = row; earlier < row + taps_so_far; ++earlier) {
        for (int64_t tap = 0; tap < taps; ++tap) next.push_back(extend(table[earlier], output, tap));
      }
    }
  }
  return next;
}

/// Cheap to copy: the table is shared.
class Taps {
 public:
  /// A tap that falls in the padding, and one that falls past it because the output size was rounded up.
  static constexpr std::int32_t kPadding = -1;
  static constexpr std::int32_t kOutside = -2;

  explicit Taps(const Window& window);

  /// `count` input positions within one sample, or the two values above.
  const std::int32_t* at(int64_t output_position) const { return table_->data() + (output_position * count); }

  int64_t count;
  int64_t samples;
  int64_t channels;
  int64_t input_positions;
  int64_t output_positions;

 private:
  std::shared_ptr<const std::vector<std::int32_t>> table_;
};

}  // namespace baton::cpu
