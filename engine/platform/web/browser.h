// What only the page can tell of a browser's platform.
#pragma once

#include <cstdint>
#include <functional>
#include <string>

namespace baton {

struct Browser {
  std::string name;
  int cores = 1;
  std::int64_t memory_bytes = 0;
  /// For share_thread(). May be empty.
  std::function<void()> share_thread;
};

/// The functions of system.h answer from this.
Browser& browser();

}  // namespace baton
