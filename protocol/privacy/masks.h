// The streams of ChaCha20 that hide a client's words in a secure sum, modulo 2^32. Whoever has their seeds
// can take them off.
#pragma once

#include <string>
#include <vector>

#include "baton/protocol/privacy/secret.h"
#include "baton/protocol/privacy/wide_number.h"

namespace baton {

class Masks {
 public:
  /// A stream is made in blocks, so that no tensor has to be in memory whole.
  static constexpr std::int64_t kBlockWords = 1 << 14;

  void add_stream(const Secret& seed, bool is_subtracted) { streams_.push_back({seed, is_subtracted}); }

  /// Each name has streams of its own. The words are at most a block, and begin one.
  void apply(std::string_view name, std::int64_t first, std::span<std::uint32_t> words) const;

  /// The bytes of the numbers and of a count of 1, masked.
  std::string hide(std::span<const WideNumber> numbers) const;
  /// The sums of what several clients have hidden. Throws if the masks have not cancelled.
  std::vector<WideNumber> uncover(std::span<const std::string> hidden) const;
  static size_t hidden_bytes(size_t numbers) {
    return ((numbers * WideNumber::kWords) + 1) * sizeof(std::uint32_t);
  }

 private:
  struct Stream {
    Secret seed;
    bool is_subtracted = false;
  };

  void apply_to_numbers(std::span<std::uint32_t> words) const;

  std::vector<Stream> streams_;
};

}  // namespace baton
