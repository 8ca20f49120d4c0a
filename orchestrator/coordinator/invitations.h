// The tokens that each admit one device. `baton invite` makes them, and `baton revoke` takes them back.
#pragma once

#include <map>
#include <optional>

#include "baton/engine/base/spelling.h"

namespace baton {

struct Invitations {
  struct Entry {
    /// Nothing while the device has no valid token. The run's common token does not admit it either way.
    std::optional<std::string> secret;
    Names revoked;
  };

  /// Rises with each change, so that an older reading cannot undo a newer one.
  int64_t serial = 0;
  /// By device.
  std::map<std::string, Entry> entries;
};

}  // namespace baton
