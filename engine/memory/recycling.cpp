#include "baton/engine/memory/recycling.h"

#include <map>
#include <mutex>
#include <vector>

namespace baton {
namespace {

/// Sizes are rounded up to a multiple of this. The allocator recycles smaller blocks well by itself.
constexpr size_t kGrainBytes = 64 << 10;

}  // namespace

struct RecycledSize::FreeBlocks {
  std::mutex mutex;
  std::vector<Tensor> idle;
};

RecycledSize::RecycledSize(size_t bytes) : blocks_(blocks_for(bytes, true)) {}

std::shared_ptr<RecycledSize::FreeBlocks> RecycledSize::blocks_for(size_t bytes, bool makes) {
  if (bytes < kGrainBytes) return nullptr;
  static std::mutex mutex;
  static std::map<size_t, std::weak_ptr<FreeBlocks>> by_size;
  const std::scoped_lock lock(mutex);
  const size_t size = aligned(bytes, kGrainBytes);
  std::shared_ptr<FreeBlocks> blocks = by_size.contains(size) ? by_size[size].lock() : nullptr;
  if (blocks == nullptr && makes) by_size[size] = blocks = std::make_shared<FreeBlocks>();
  return blocks;
}

Tensor recycled_tensor(TensorType type) {
  const std::shared_ptr<RecycledSize::FreeBlocks> blocks = RecycledSize::blocks_for(type.bytes(), false);
  if (blocks == nullptr) return Tensor(std::move(type));
  const std::scoped_lock lock(blocks->mutex);
  if (blocks->idle.empty())
    blocks->idle.emplace_back(
        TensorType{DType::u8, {static_cast<int64_t>(aligned(type.bytes(), kGrainBytes))}});
  const Tensor block = blocks->idle.back();
  const auto give_back = [block, home = std::weak_ptr(blocks)](std::byte* /*data*/) {
    if (const auto kept = home.lock()) {
      const std::scoped_lock returning(kept->mutex);
      kept->idle.push_back(block);
    }
  };
  blocks->idle.pop_back();
  return {std::move(type), std::shared_ptr<std::byte>(block.data(), give_back)};
}

}  // namespace baton
