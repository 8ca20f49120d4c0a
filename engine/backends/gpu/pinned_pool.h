// Tensors of the host that the device can copy from by itself, so that a batch is gathered once and not
// copied again. Pinning is slow, so a block that is given back waits for the next request of its size.
#pragma once

#include <mutex>
#include "baton/engine/backends/gpu/device.h"

namespace baton::gpu {

/// Its tensors may outlive the device, and may end on any thread.
class PinnedPool : public std::enable_shared_from_this<PinnedPool> {
 public:
  Tensor take(Device& device, const TensorType& type);
  /// As the device addresses it. Null unless it lies in one of these tensors.
  const std::byte* for_device(const std::byte* address) const;

 private:
  struct Block {
    Pinned pinned;
    size_t bytes = 0;
    bool is_idle = false;
  };

  mutable std::mutex mutex_;
  /// By their address on the host.
  std::map<const std::byte*, Block> blocks_;
};

}  // namespace baton::gpu
