// A device's memory. Blocks that are given back wait here for the next request of their size, because freeing
// one waits for all work, and a step with clients takes and gives back a block for each tensor.
#pragma once

#include "baton/engine/backends/gpu/device.h"

namespace baton::gpu {

class BlockPool {
 public:
  /// `drain` must end all work that may use a block. A block can be used again without that, since work is
  /// done in order.
  BlockPool(Device& device, std::function<void()> drain) : device_(device), drain_(std::move(drain)) {}

  /// Throws Code::lost if there is no room.
  std::shared_ptr<std::byte> take(size_t bytes);
  void give_back(std::shared_ptr<std::byte> block, size_t bytes);
  int64_t free_bytes() const { return device_.free_bytes() + static_cast<int64_t>(idle_bytes_); }

 private:
  void free_idle_blocks();

  Device& device_;
  std::function<void()> drain_;
  std::multimap<size_t, std::shared_ptr<std::byte>> idle_;
  size_t idle_bytes_ = 0;
  /// Idle or in use.
  size_t held_bytes_ = 0;
};

}  // namespace baton::gpu
