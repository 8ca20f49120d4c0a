#include "baton/engine/backends/gpu/pinned_pool.h"

#include <algorithm>

namespace baton::gpu {

Tensor PinnedPool::take(Device& device, const TensorType& type) {
  // Of other sizes, such as an epoch's last batch.
  constexpr size_t kMostIdleBytes = 256 << 20;
  const size_t bytes = std::max<size_t>(type.bytes(), 1);
  const std::scoped_lock lock(mutex_);
  auto found = std::ranges::find_if(
      blocks_, [&](const auto& entry) { return entry.second.is_idle && entry.second.bytes == bytes; });
  if (found == blocks_.end()) {
    size_t idle_bytes = 0;
    for (const auto& [address, block] : blocks_) idle_bytes += block.is_idle ? block.bytes : 0;
    if (idle_bytes > kMostIdleBytes)
      std::erase_if(blocks_, [](const auto& entry) { return entry.second.is_idle; });
    const Pinned pinned = device.pin(bytes);
    found = blocks_.emplace(pinned.host.get(), Block{pinned, bytes}).first;
  }
  Block& block = found->second;
  block.is_idle = false;
  const auto give_back = [pool = shared_from_this(), &block](std::byte* /*address*/) {
    const std::scoped_lock giving(pool->mutex_);
    block.is_idle = true;
  };
  return {type, {block.pinned.host.get(), give_back}};
}

const std::byte* PinnedPool::for_device(const std::byte* address) const {
  const std::scoped_lock lock(mutex_);
  const auto after = blocks_.upper_bound(address);
  if (after == blocks_.begin()) return nullptr;
  const auto& [start, block] = *std::prev(after);
  return std::less()(address, start + block.bytes) ? block.pinned.device + (address - start) : nullptr;
}

}  // namespace baton::gpu
