#include "baton/protocol/privacy/blinding.h"

#include <sodium.h>

#include "baton/engine/base/error.h"
#include "baton/engine/platform/system.h"
#include "baton/protocol/privacy/secret_sharing.h"

namespace baton {

static_assert(kPointBytes == crypto_core_ristretto255_BYTES);

std::string points_of(std::span<const std::uint64_t> ids) {
  const Secret purpose = Secret::from("baton ids");
  std::string points(ids.size() * kPointBytes, '\0');
  for (size_t index = 0; index < ids.size(); ++index) {
    share_thread();
    std::array<unsigned char, crypto_core_ristretto255_HASHBYTES> hash{};
    crypto_generichash(hash.data(), hash.size(), reinterpret_cast<const unsigned char*>(&ids[index]),
                       sizeof(std::uint64_t), purpose.bytes.data(), purpose.bytes.size());
    crypto_core_ristretto255_from_hash(reinterpret_cast<unsigned char*>(&points[index * kPointBytes]),
                                       hash.data());
  }
  return points;
}

std::string blinded(std::string_view points, const Secret& key) {
  const FieldElement scalar = element_from(key);
  std::string result(points.size(), '\0');
  for (size_t at = 0; at < points.size(); at += kPointBytes) {
    share_thread();
    if (points.size() - at < kPointBytes ||
        crypto_scalarmult_ristretto255(reinterpret_cast<unsigned char*>(&result[at]), scalar.data(),
                                       reinterpret_cast<const unsigned char*>(&points[at])) != 0)
      throw error(Code::protocol, "a blinded id is malformed");
  }
  return result;
}

}  // namespace baton
