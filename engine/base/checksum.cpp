#include "baton/engine/base/checksum.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "baton/engine/base/reference.h"

namespace baton {

Checksum& Checksum::add(std::span<const std::byte> bytes) {
  value_ = XXH3_64bits_withSeed(bytes.data(), bytes.size(), value_);
  return *this;
}

Checksum& Checksum::add(const Tensor& tensor) {
  add(to_string(tensor.type()));
  // This gives the same as hashing all the bytes at once.
  XXH3_state_t state{};
  XXH3_64bits_reset_withSeed(&state, value_);
  for_each_block(tensor, [&](std::span<const std::byte> block) {
    XXH3_64bits_update(&state, block.data(), block.size());
  });
  value_ = XXH3_64bits_digest(&state);
  return *this;
}

}  // namespace baton
