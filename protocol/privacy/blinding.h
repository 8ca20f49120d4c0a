// Private set intersection by Diffie-Hellman (Meadows 1986; Huberman, Franklin and Hogg 1999), on libsodium's
// ristretto255. An id is hashed to a point, which each party multiplies by a key of its own. The order does
// not matter, so equal ids end as equal points, and nobody can try a guess without all the keys.
#pragma once

#include <string>
#include <vector>

#include "baton/protocol/privacy/secret.h"

namespace baton {

/// A list of points is their bytes in a row.
inline constexpr size_t kPointBytes = 32;

std::string points_of(std::span<const std::uint64_t> ids);
/// Throws if one is no point.
std::string blinded(std::string_view points, const Secret& key);

}  // namespace baton
