#include "baton/engine/backends/gpu/early_inputs.h"

#include <algorithm>

namespace baton::gpu {

// If the device itself has failed, its next work shows that.
Tensor EarlyInputs::make(const TensorType& type) {
  try {
    if (!refusal_) return pool_->take(queue_.device(), type);
  } catch (const Error& failure) {
    refusal_ = failure.what();
  }
  return Tensor(type);
}

// A block from the pool may still be in use by work that the queue holds, and a copy beside it would not
// wait.
void EarlyInputs::reserve(size_t bytes) {
  if (bytes <= capacity_) return;
  queue_.wait();
  for (Half& half : halves_) half = {queue_.allocate(bytes)};
  capacity_ = bytes;
}

void EarlyInputs::send(const std::vector<Tensor>& tensors) {
  std::vector<std::pair<Tensor, size_t>> chosen;
  size_t bytes = 0;
  for (const Tensor& tensor : tensors) {
    if (tensor.memory() != nullptr || pool_->for_device(tensor.data()) == nullptr) continue;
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
    queue_.device().copy_beside(half.memory.get() + offset, pool_->for_device(tensor.data()),
                                tensor.type().bytes());
  // The coming wait may be for a mark that was set before this copy.
  half.free_from = queue_.waits() + 2;
  half.tensors = std::move(chosen);
  latest_ = next;
}

bool EarlyInputs::copy(const Tensor& values, const Tensor& target) {
  Half& half = halves_[latest_];
  for (const auto& [tensor, offset] : half.tensors) {
    if (values.memory() != nullptr || tensor.data() != values.data() || tensor.type() != values.type())
      continue;
    queue_.copy_within(target.data(), half.memory.get() + offset, target.type().bytes());
    half.free_from = std::max(half.free_from, queue_.waits() + 1);
    return true;
  }
  return false;
}

}  // namespace baton::gpu
