// Shamir's secret sharing, in the field of ristretto255's scalars as libsodium has it. Any `threshold` of the
// shares give the secret, and fewer tell nothing of it.
#pragma once

#include <vector>

#include "baton/protocol/privacy/secret.h"

namespace baton {

using FieldElement = std::array<unsigned char, 32>;

FieldElement element_from(const Secret& secret);

/// One share for each holder. Holders have numbers from 0.
std::vector<FieldElement> split_secret(const FieldElement& secret, int threshold,
                                       std::span<const int> holders, const Secret& randomness);

/// Joins any number of secrets that were split among the same holders.
class SecretJoiner {
 public:
  explicit SecretJoiner(std::span<const int> holders);

  /// The shares are in the holders' order.
  FieldElement join(std::span<const FieldElement> shares) const;

 private:
  /// Lagrange's.
  std::vector<FieldElement> factors_;
};

}  // namespace baton
