// The ids by which the parties of a vertical split match their rows. Only hashes of them are compared.
#pragma once

#include "baton/engine/samples/dataset.h"

namespace baton {

/// A whole number stays itself, so that it matches an id in another party's array. Any other is hashed, byte
/// for byte.
int64_t number_of_id(std::string_view spelling);

/// One for each sample of a field of ids.
std::vector<uint64_t> hashes_of(const Field& ids);
/// Those of the field of this name. Throws, with the count, if ids repeat.
std::vector<uint64_t> hashed_ids(const Dataset& data, const std::string& field);

/// The hashes that the ids would have without capitals, spaces, punctuation and a trailing ".0". They tell
/// whether ids fail to match only for their spelling. Empty if they would all be the same.
std::vector<uint64_t> loosely_hashed_ids(const Field& ids);

/// As they are written.
Names spelled_ids(const Field& ids);

}  // namespace baton
