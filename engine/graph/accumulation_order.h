// The order in which a lane's micro-batches combine, for gradients and running statistics alike.
//
// They are summed one by one within groups of about the square root of their number, and the groups' sums are
// added in turn. A device that takes whole groups can therefore sum them without waiting for any other, and
// the total has the bits that one device would give it. A tree would allow finer shares, but takes a copy of
// the gradients for each level; this takes one more copy in all, and none under four micro-batches.
#pragma once

#include <bit>
#include <cstdint>

#include "baton/engine/base/elementary.h"

namespace baton {

/// The largest power of two whose square is at most `micro_batches`. The last group may be smaller.
constexpr std::int64_t accumulation_group(std::int64_t micro_batches) {
  return std::int64_t{1} << ((std::bit_width(static_cast<std::uint64_t>(micro_batches)) - 1) / 2);
}

/// What the total is multiplied by before a group's sum is added to it.
BATON_PORTABLE inline float decay_over_group(float decay, std::int64_t micro_batches) {
  return static_cast<float>(elementary::whole_power(decay, micro_batches));
}

/// Of Accumulate, which gives the sum of x[i] * decay^(count - 1 - i). With groups it has a second output,
/// which holds the current group's sum.
class AccumulationOrder {
 public:
  constexpr AccumulationOrder(std::int64_t count, float decay)
      : count_(count), group_(accumulation_group(count)), decay_(decay) {}

  bool has_groups() const { return group_ > 1; }

  /// Calls `apply(step)`, where `step(x, total, group)` takes in one element of this micro-batch. Without
  /// groups, `group` is `total` too.
  template <typename Apply>
  BATON_PORTABLE void take_turn(std::int64_t index, const Apply& apply) const {
    const float decay = decay_;
    const std::int64_t place = index % group_;
    const bool ends_group = place + 1 == group_ || index + 1 == count_;
    if (index == 0) {
      apply([](float x, float& total, float& group) { total = group = x; });
    } else if (index < group_ || (place == 0 && ends_group)) {
      apply([=](float x, float& total, float& /*group*/) { total = (total * decay) + x; });
    } else if (place == 0) {
      apply([](float x, float& /*total*/, float& group) { group = x; });
    } else if (!ends_group) {
      apply([=](float x, float& /*total*/, float& group) { group = (group * decay) + x; });
    } else {
      const float over_group = decay_over_group(decay, place + 1);
      apply(
          [=](float x, float& total, float& group) { total = (total * over_group) + ((group * decay) + x); });
    }
  }

 private:
  std::int64_t count_;
  std::int64_t group_;
  float decay_;
};

}  // namespace baton
