#include "baton/engine/base/checksum.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace baton {

Checksum& Checksum::add(std::span<const std::byte> bytes) {
  value_ = XXH3_64bits_withSeed(bytes.data(), bytes.size(), value_);
  return *this;
}

}  // namespace baton
