#include "baton/engine/backends/gpu/early_inputs.h"

#include <algorithm>

namespace baton::gpu {

// A block from the pool may still be in use by work that the queue holds, and a copy beside it would not
// wait.
void EarlyInputs::reserve(size_t bytes) {
  if (bytes <= capacity_) return;
  queue_.wait();
  for (Half& half : halves_) half = {queue_.device().pin(bytes), queue_.allocate(bytes)};
  capacity_ = bytes;
}

void EarlyInputs::send(const std::vector<Tensor>& tensors) {
  // A smaller one crosses the bus in microseconds anyway.
  constexpr size_t kLeastBytes = 256 << 10;
  sent_.clear();
  std::vector<std::pair<Tensor, size_t>> chosen;
  size_t bytes = 0;
  for (const Tensor& tensor : tensors) {
    if (tensor.memory() != nullptr || tensor.type().bytes() <= kLeastBytes) continue;
    chosen.emplace_back(tensor, bytes);
    bytes += aligned(tensor.type().bytes(), kDeviceAlignment);
  }
  // The planner does not count this memory, so it takes only what is well to spare.
  if (bytes == 0 || (bytes > capacity_ && static_cast<int64_t>(8 * bytes) > queue_.free_bytes())) return;
  reserve(bytes);
  const size_t next = 1 - latest_;
  Half& half = halves_[next];
  if (queue_.waits() < half.free_from) return;
  for (const auto& [tensor, offset] : chosen)
    std::ranges::copy(tensor.bytes(), half.pinned.host.get() + offset);
  queue_.device().copy_beside(half.memory.get(), half.pinned.device, bytes);
  // The coming wait may be for a mark that was set before this copy.
  half.free_from = queue_.waits() + 2;
  latest_ = next;
  sent_ = std::move(chosen);
}

bool EarlyInputs::copy(const Tensor& values, const Tensor& target) {
  for (const auto& [tensor, offset] : sent_) {
    if (values.memory() != nullptr || tensor.data() != values.data() || tensor.type() != values.type())
      continue;
    queue_.copy_within(target.data(), halves_[latest_].memory.get() + offset, target.type().bytes());
    halves_[latest_].free_from = std::max(halves_[latest_].free_from, queue_.waits() + 1);
    return true;
  }
  return false;
}

}  // namespace baton::gpu
