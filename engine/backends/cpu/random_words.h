// A step's random words for a kernel, as RandomStream::words() gives them, but faster.
#pragma once

#include <algorithm>
#include <array>

#include "baton/engine/backends/cpu/routines.h"
#include "baton/engine/base/random.h"
#include "baton/engine/runtime/backend.h"

namespace baton::cpu {

class RandomWords {
 public:
  RandomWords(const Routines& routines, const Moment& moment, std::string_view name)
      : routines_(&routines), key_(RandomStream(moment.seed, name).key()), round_(moment.step) {}

  /// Calls `use(at, length, words)` for pieces of so many words. `at` counts from `first`.
  template <typename Use>
  void for_pieces(int64_t first, int64_t count, const Use& use) const {
    constexpr int64_t kWords = 512;
    static_assert(kWords % (4 * RandomBlocks::kMultiple) == 0);
    std::array<std::uint32_t, kWords> words;
    for (int64_t at = 0; at < count;) {
      const int64_t skipped = (first + at) % 4;
      const int64_t length = std::min(kWords - skipped, count - at);
      routines_->draw_blocks({.key = key_,
                              .round = round_,
                              .first = static_cast<uint64_t>(first + at) / 4,
                              .count = ceil_div(skipped + length, 4),
                              .out = words.data()});
      use(at, length, words.data() + skipped);
      at += length;
    }
  }

 private:
  const Routines* routines_;
  uint64_t key_;
  uint64_t round_;
};

}  // namespace baton::cpu
