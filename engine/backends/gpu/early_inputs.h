// Holds a batch that was sent to the device ahead of its step, while the step before it was computed.
#pragma once

#include "baton/engine/backends/gpu/queue.h"

namespace baton::gpu {

class EarlyInputs {
 public:
  explicit EarlyInputs(Queue& queue) : queue_(queue) {}

  /// Sends the large ones of these tensors of the host, which must not change any more.
  void send(const std::vector<Tensor>& tensors);
  /// Gives the queue a copy from here, if those values were the last to be sent.
  bool copy(const Tensor& values, const Tensor& target);

 private:
  /// The two take turns, since the step that is under way may still read one.
  struct Half {
    Pinned pinned;
    std::shared_ptr<std::byte> memory;
    /// It may be filled again once Queue::waits() has reached this.
    int64_t free_from = 0;
  };

  void reserve(size_t bytes);

  Queue& queue_;
  size_t capacity_ = 0;
  std::array<Half, 2> halves_;
  size_t latest_ = 0;
  /// The tensors in the latest half, with their offsets.
  std::vector<std::pair<Tensor, size_t>> sent_;
};

}  // namespace baton::gpu
