// Counter-based randomness. A number depends only on the seed, a name, a round and its index, so it is the
// same on every platform, under every placement and in a replay.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string_view>

#include "baton/engine/base/tensor.h"

namespace baton {

class RandomStream {
 public:
  /// `round` is the step or the epoch, where the stream has one.
  RandomStream(uint64_t seed, std::string_view name, uint64_t round = 0);

  /// For a Philox of the same numbers.
  uint64_t key() const { return key_; }
  /// Writes words `first` to `first + out.size()` of the stream.
  void words(uint64_t first, std::span<std::uint32_t> out) const;
  /// In [0, 1).
  double uniform(uint64_t index) const;
  double normal(uint64_t index) const;
  /// A shuffle of 0 to `count` - 1.
  Ints permutation(int64_t count) const;

 private:
  uint64_t key_;
  uint64_t round_;
};

}  // namespace baton
