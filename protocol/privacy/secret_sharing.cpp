#include "baton/protocol/privacy/secret_sharing.h"

#include <sodium.h>

#include <algorithm>

#include "baton/engine/base/error.h"

namespace baton {
namespace {

template <auto Operation>
FieldElement in_field(const FieldElement& a, const FieldElement& b) {
  FieldElement result{};
  Operation(result.data(), a.data(), b.data());
  return result;
}
constexpr auto field_sum = in_field<crypto_core_ristretto255_scalar_add>;
constexpr auto field_difference = in_field<crypto_core_ristretto255_scalar_sub>;
constexpr auto field_product = in_field<crypto_core_ristretto255_scalar_mul>;

/// Where a holder's share lies on the polynomial. The secret is at 0.
FieldElement point_of_holder(int holder) {
  BATON_CHECK(holder >= 0 && holder < UINT16_MAX);
  return {static_cast<unsigned char>((holder + 1) % 256), static_cast<unsigned char>((holder + 1) / 256)};
}

}  // namespace

FieldElement element_from(const Secret& secret) {
  std::array<unsigned char, crypto_core_ristretto255_NONREDUCEDSCALARBYTES> wide{};
  std::ranges::copy(secret.derive("high").bytes,
                    std::ranges::copy(secret.derive("low").bytes, wide.begin()).out);
  FieldElement element{};
  crypto_core_ristretto255_scalar_reduce(element.data(), wide.data());
  return element;
}

std::vector<FieldElement> split_secret(const FieldElement& secret, int threshold,
                                       std::span<const int> holders, const Secret& randomness) {
  // The highest comes first, for Horner's rule.
  std::vector<FieldElement> coefficients;
  for (int power = 1; power < threshold; ++power)
    coefficients.push_back(element_from(randomness.derive(std::to_string(power))));
  coefficients.push_back(secret);
  std::vector<FieldElement> shares;
  for (const int holder : holders) {
    FieldElement& share = shares.emplace_back();
    for (const FieldElement& coefficient : coefficients)
      share = field_sum(field_product(share, point_of_holder(holder)), coefficient);
  }
  return shares;
}

SecretJoiner::SecretJoiner(std::span<const int> holders) {
  for (const int holder : holders) {
    FieldElement above{1};
    FieldElement below{1};
    for (const int other : holders) {
      if (other == holder) continue;
      above = field_product(above, point_of_holder(other));
      below = field_product(below, field_difference(point_of_holder(other), point_of_holder(holder)));
    }
    FieldElement inverse{};
    BATON_CHECK(crypto_core_ristretto255_scalar_invert(inverse.data(), below.data()) == 0);
    factors_.push_back(field_product(above, inverse));
  }
}

FieldElement SecretJoiner::join(std::span<const FieldElement> shares) const {
  BATON_CHECK(shares.size() == factors_.size());
  FieldElement secret{};
  for (size_t index = 0; index < shares.size(); ++index)
    secret = field_sum(secret, field_product(shares[index], factors_[index]));
  return secret;
}

}  // namespace baton
