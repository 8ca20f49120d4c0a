// A fast 64-bit checksum (XXH3). It notices damage and change; it is no defence against forgery.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include "baton/engine/base/tensor.h"

namespace baton {

class Checksum {
 public:
  /// The result also depends on where the pieces end.
  Checksum& add(std::span<const std::byte> bytes);
  Checksum& add(std::string_view text) { return add(std::as_bytes(std::span(text))); }
  /// Its type and its values, wherever they are.
  Checksum& add(const Tensor& tensor);

  uint64_t value() const { return value_; }
  std::string text() const { return fmt::format("{:016x}", value_); }

 private:
  uint64_t value_ = 0;
};

}  // namespace baton
