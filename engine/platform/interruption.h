// A signal can make a system call, or a call of ZeroMQ, fail with EINTR before it has done anything.
#pragma once

#include <cerrno>

namespace baton {

/// Repeats a call that reports failure with a negative result and `errno`, until no signal interrupts it.
template <typename Call>
auto again_if_interrupted(const Call& call) {
  while (true) {
    const auto result = call();
    if (result >= 0 || errno != EINTR) return result;
  }
}

}  // namespace baton
