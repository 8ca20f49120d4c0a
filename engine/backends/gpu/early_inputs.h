// Holds a batch that was sent to the device ahead of its step, while the step before it was computed.
#pragma once

#include "baton/engine/backends/gpu/pinned_pool.h"
#include "baton/engine/backends/gpu/queue.h"

namespace baton::gpu {

class EarlyInputs {
 public:
  explicit EarlyInputs(Queue& queue) : queue_(queue) {}
  /// A copy may still read the tensors that it holds.
  ~EarlyInputs() { queue_.drain(); }

  /// A tensor of the host that can be sent ahead. Once the device has refused to pin one, a plain one.
  Tensor make(const TensorType& type);
  const std::optional<std::string>& refusal() const { return refusal_; }
  /// Sends those of these tensors that are from make(), or are part of one. They must not change any more.
  void send(const std::vector<Tensor>& tensors);
  /// Gives the queue a copy from here, if those values were the last to be sent.
  bool copy(const Tensor& values, const Tensor& target);

 private:
  /// The two take turns, since the step that is under way may still read one.
  struct Half {
    std::shared_ptr<std::byte> memory;
    /// With their offsets.
    std::vector<std::pair<Tensor, size_t>> tensors;
    /// It may be filled again once Queue::waits() has reached this.
    int64_t free_from = 0;
  };

  void reserve(size_t bytes);

  Queue& queue_;
  std::shared_ptr<PinnedPool> pool_ = std::make_shared<PinnedPool>();
  std::optional<std::string> refusal_;
  size_t capacity_ = 0;
  std::array<Half, 2> halves_;
  size_t latest_ = 0;
};

}  // namespace baton::gpu
