// Keeps the memory of large tensors that come and go in every step. The system would otherwise take it back,
// and clear it page by page for the next one, which costs more than filling it.
#pragma once

#include <memory>

#include "baton/engine/base/tensor.h"

namespace baton {

/// While one lives, the blocks of about its size are kept for the next tensor. So they never take more memory
/// than has been in use at one time.
class RecycledSize {
 public:
  explicit RecycledSize(size_t bytes);

 private:
  friend Tensor recycled_tensor(TensorType type);
  struct FreeBlocks;

  /// Null if nobody recycles this size, unless it `makes` them.
  static std::shared_ptr<FreeBlocks> blocks_for(size_t bytes, bool makes);

  std::shared_ptr<FreeBlocks> blocks_;
};

/// Uninitialised. It is an ordinary tensor unless its size is recycled. Any thread may call it.
Tensor recycled_tensor(TensorType type);

}  // namespace baton
