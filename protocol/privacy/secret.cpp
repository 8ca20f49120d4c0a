#include "baton/protocol/privacy/secret.h"

#include <sodium.h>

#include <bit>
#include <cmath>

#include "baton/engine/base/elementary.h"
#include "baton/engine/base/error.h"

namespace baton {
namespace {

Secret keyed_hash(std::string_view text, std::span<const unsigned char> key) {
  static const bool has_started = sodium_init() >= 0;
  BATON_CHECK(has_started);
  Secret secret;
  crypto_generichash(secret.bytes.data(), secret.bytes.size(),
                     reinterpret_cast<const unsigned char*>(text.data()), text.size(), key.data(),
                     key.size());
  return secret;
}

}  // namespace

Secret Secret::from(std::string_view material) { return keyed_hash(material, {}); }

Secret Secret::derive(std::string_view purpose) const { return keyed_hash(purpose, bytes); }

std::uint64_t SecretStream::word() {
  if (used_ == words_.size()) {
    const auto nonce =
        std::bit_cast<std::array<unsigned char, crypto_stream_chacha20_NONCEBYTES>>(refills_++);
    crypto_stream_chacha20(reinterpret_cast<unsigned char*>(words_.data()), sizeof(words_), nonce.data(),
                           secret_.bytes.data());
    used_ = 0;
  }
  return words_[used_++];
}

double SecretStream::uniform() { return static_cast<double>((word() >> 11U) + 1) * 0x1p-53; }

// Marsaglia's polar method, which needs only a logarithm for each pair.
void SecretStream::add_noise(std::span<float> values, double deviation) {
  const auto centred = [](std::uint64_t bits) {
    return ((static_cast<double>(bits & UINT32_MAX) + 0.5) * 0x1p-31) - 1;
  };
  for (size_t at = 0; at < values.size();) {
    const std::uint64_t bits = word();
    const double x = centred(bits);
    const double y = centred(bits >> 32U);
    const double square = (x * x) + (y * y);
    if (square >= 1) continue;
    const double scale = deviation * std::sqrt(-2 * elementary::log(square) / square);
    for (const double normal : {x, y}) {
      if (at < values.size()) values[at] = static_cast<float>(values[at] + (normal * scale));
      ++at;
    }
  }
}

}  // namespace baton
