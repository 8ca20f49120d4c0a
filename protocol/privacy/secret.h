// Randomness that nobody can foresee without a secret, and that is the same each time with it. Keys follow
// from one another by BLAKE2b, and streams are ChaCha20's, both from libsodium.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string_view>

namespace baton {

struct Secret {
  std::array<unsigned char, 32> bytes{};

  /// `material` must be secret itself, such as a key.
  static Secret from(std::string_view material);
  /// Another secret, which tells nothing of this one.
  Secret derive(std::string_view purpose) const;

  bool operator==(const Secret&) const = default;
};

class SecretStream {
 public:
  explicit SecretStream(const Secret& secret) : secret_(secret) {}

  std::uint64_t word();
  /// In (0, 1].
  double uniform();
  /// Adds Gaussian noise to each value, with the same bits on every processor.
  void add_noise(std::span<float> values, double deviation);

 private:
  Secret secret_;
  std::array<std::uint64_t, 512> words_{};
  size_t used_ = words_.size();
  std::uint64_t refills_ = 0;
};

}  // namespace baton
