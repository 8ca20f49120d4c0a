// For each output position of a window, the input position under each of its taps. With this table the
// convolution and pooling kernels need not know how many spatial axes there are.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "baton/engine/primitives/window.h"

namespace baton::cpu {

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
