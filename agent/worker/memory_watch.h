// Notices when the process comes near its limit, as it may through what no plan can count: an owner's data,
// or what the allocator holds back.
#pragma once

#include <cstdint>

namespace baton {

class MemoryWatch {
 public:
  /// 0 for no limit.
  explicit MemoryWatch(std::int64_t limit_bytes = 0) : limit_bytes_(limit_bytes) {}

  /// Near the limit it gives the allocator's free memory back. If that is not enough it tells the owner, and
  /// returns true, once. It is cheap enough to follow every job.
  bool has_come_near();

 private:
  std::int64_t limit_bytes_;
  double next_look_ms_ = 0;
  bool has_told_ = false;
};

}  // namespace baton
