// Element types as files store them, and their conversion to the four that the engine computes with.
#pragma once

#include <functional>
#include <span>

#include "baton/engine/base/tensor.h"

namespace baton {

struct StoredType {
  enum class Kind : uint8_t { real, bfloat, signed_integer, unsigned_integer, boolean };

  Kind kind = Kind::real;
  size_t bytes = 4;
  bool big_endian = false;

  bool valid() const;
  /// All reals become float32; bytes and booleans stay; other integers become int64.
  DType dtype() const;
};

/// Fills the span with the next bytes of a source, or throws.
using ByteReader = std::function<void(std::span<std::byte>)>;

/// Reads a row-major tensor. Refuses one that is larger than the machine's memory before reading any of it.
Tensor read_elements(StoredType stored, const Shape& shape, const ByteReader& read);
/// The same, into a tensor of the stored type's dtype().
void read_elements(StoredType stored, const Tensor& tensor, const ByteReader& read);

}  // namespace baton
