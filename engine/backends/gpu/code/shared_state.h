// What the host and every kernel share.
#pragma once

#include <cstdint>
#include "baton/engine/base/portable.h"

namespace baton::gpu {

/// The part of a Moment that changes between the replays of a recording.
struct Clock {
  std::int64_t step = 0;
  std::int64_t first_sample = 0;
  std::int64_t index_in_lane = 0;
};

/// Bad input that a kernel has met.
struct Fault {
  enum class Kind : std::int64_t { none, index, label };

  Kind kind = Kind::none;
  std::int64_t value = 0;
  std::int64_t limit = 0;
};

/// Whether the value is within [0, limit) once `shift` is added. If not, it leaves the fault.
BATON_PORTABLE inline bool is_within(Fault* fault, Fault::Kind kind, std::int64_t value, std::int64_t shift,
                                     std::int64_t limit) {
  if (value + shift >= 0 && value + shift < limit) return true;
  *fault = {kind, value, limit};
  return false;
}

/// The row of an index, counted from the start, or -1 after leaving a fault.
BATON_PORTABLE inline std::int64_t row_of(Fault* fault, std::int64_t index, std::int64_t length) {
  const std::int64_t shift = index < 0 ? length : 0;
  return is_within(fault, Fault::Kind::index, index, shift, length) ? index + shift : -1;
}

}  // namespace baton::gpu
