// The news that an agent which Baton started has ended for good, or could not be started.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include "baton/engine/base/error.h"

namespace baton {

struct AgentExit {
  enum class Cause : uint8_t {
    scripted,  ///< a `kill` in the experiment's `faults`
    signal,    ///< a crash, or a signal from someone else
    status,    ///< the agent or its launcher exited
    launch,    ///< no process was started
  };

  std::string device;
  /// Continues the sentence "The agent ...", with the cause that its log gives.
  std::string how;
  Cause cause = Cause::status;
  /// The exit status, or the signal's number.
  int status = 0;
  /// Set if the cause is `launch`.
  std::optional<Error> failure;
};

}  // namespace baton
