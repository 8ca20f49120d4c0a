// One mapping that holds all of a stage's planned tensors. Pages count towards memory use once they are
// touched.
#pragma once

#include <cstddef>
#include <memory>
#include "baton/engine/base/memory.h"

namespace baton {

class Arena {
 public:
  /// Grows to at least `bytes`. Growing loses the contents and moves the memory. It is on the host unless
  /// `place` says otherwise.
  void reserve(std::size_t bytes, Memory* place = nullptr);
  std::byte* data() const { return memory_.get(); }
  std::size_t bytes() const { return bytes_; }

 private:
  std::shared_ptr<std::byte> memory_;
  std::size_t bytes_ = 0;
};

}  // namespace baton
