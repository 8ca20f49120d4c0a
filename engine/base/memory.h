// Memory that the processor cannot read by itself, such as a GPU's. Copies take effect in the order of all
// that the device is given.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

namespace baton {

class Memory {
 public:
  virtual ~Memory() = default;

  /// The block keeps this object alive. Throws Code::lost if there is no room.
  virtual std::shared_ptr<std::byte> allocate(std::size_t bytes) = 0;
  virtual std::int64_t free_bytes() const = 0;
  /// May return before the bytes arrive, but has then read them.
  virtual void copy_in(std::byte* to, std::span<const std::byte> from) = 0;
  virtual void copy_within(std::byte* to, const std::byte* from, std::size_t bytes) = 0;
  /// Waits for all earlier work, and throws if any of it failed.
  virtual void copy_out(std::span<std::byte> to, const std::byte* from) = 0;
};

}  // namespace baton
