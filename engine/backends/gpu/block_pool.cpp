#include "baton/engine/backends/gpu/block_pool.h"

#include "baton/engine/base/units.h"

namespace baton::gpu {
namespace {

size_t block_size(size_t bytes) { return aligned(std::max<size_t>(bytes, 1), kDeviceAlignment); }

}  // namespace

std::shared_ptr<std::byte> BlockPool::take(size_t bytes) {
  const size_t size = block_size(bytes);
  if (auto idle = idle_.extract(size)) {
    idle_bytes_ -= size;
    return std::move(idle.mapped());
  }
  std::shared_ptr<std::byte> block = device_.allocate(size);
  if (block == nullptr) {
    free_idle_blocks();
    block = device_.allocate(size);
  }
  if (block == nullptr)
    throw error(Code::lost, "the GPU has no room for {} more", format_bytes(static_cast<double>(bytes)));
  held_bytes_ += size;
  return block;
}

void BlockPool::give_back(std::shared_ptr<std::byte> block, size_t bytes) {
  // Other programs may need the GPU too. A step's gradients are never more than the weights that stay in use.
  constexpr size_t kIdleBytes = 256 << 20;
  idle_.emplace(block_size(bytes), std::move(block));
  idle_bytes_ += block_size(bytes);
  if (idle_bytes_ > std::max(kIdleBytes, held_bytes_ - idle_bytes_)) free_idle_blocks();
}

void BlockPool::free_idle_blocks() {
  drain_();
  idle_.clear();
  held_bytes_ -= idle_bytes_;
  idle_bytes_ = 0;
}

}  // namespace baton::gpu
