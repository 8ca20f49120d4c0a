#include "baton/engine/data/ids.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <unordered_set>
#include "baton/engine/base/checksum.h"
#include "baton/engine/data/text_file.h"

namespace baton {
namespace {

uint64_t hash_of_id(int64_t id) { return Checksum().add(std::as_bytes(std::span(&id, 1))).value(); }

int64_t id_in_row(const Field& ids, int64_t row) {
  return ids.gather({&row, 1}).cast(DType::i64).values<int64_t>()[0];
}

}  // namespace

int64_t number_of_id(std::string_view spelling) {
  int64_t number = 0;
  const auto [end, failure] = std::from_chars(spelling.data(), spelling.data() + spelling.size(), number);
  if (failure == std::errc() && end == spelling.data() + spelling.size()) return number;
  return static_cast<int64_t>(Checksum().add(spelling).value());
}

std::vector<uint64_t> hashes_of(const Field& ids) {
  std::vector<uint64_t> hashes;
  for (int64_t row = 0; row < ids.samples(); ++row) hashes.push_back(hash_of_id(id_in_row(ids, row)));
  return hashes;
}

std::vector<uint64_t> hashed_ids(const Dataset& data, const std::string& field) {
  if (data.samples() == 0) return {};
  const Field* ids = data.find(field);
  if (ids == nullptr)
    throw error(Code::data, "there is no field '{}' to match rows by", field)
        .hint(suggest(field, names_of(data.fields)));
  if (ids->values.dtype() == DType::f32)
    throw error(Code::data, "the ids in {} must be whole numbers, but are floats", ids->file.string());

  std::vector<uint64_t> hashes = hashes_of(*ids);
  const size_t distinct = std::unordered_set(hashes.begin(), hashes.end()).size();
  if (distinct < hashes.size())
    throw error(Code::data, "{} of the {} ids in {} repeat an earlier one", hashes.size() - distinct,
                hashes.size(), ids->file.string());
  return hashes;
}

std::vector<uint64_t> loosely_hashed_ids(const Field& ids) {
  if (!ids.spellings) return {};
  std::vector<uint64_t> hashes;
  for (const std::string& spelling : *ids.spellings) {
    std::string bare = folded(spelling);
    // A column of whole numbers gains this in pandas, once one of them is missing.
    if (const size_t last = bare.find_last_not_of('0'); last != std::string::npos && bare[last] == '.')
      bare.resize(last);
    // Zeros that lead a run of digits, as in "P007".
    const auto is_digit = [&](size_t at) { return at < bare.size() && bare[at] >= '0' && bare[at] <= '9'; };
    for (size_t at = 0; at < bare.size(); ++at) {
      while (bare[at] == '0' && is_digit(at + 1) && (at == 0 || !is_digit(at - 1))) bare.erase(at, 1);
    }
    std::erase_if(bare,
                  [](unsigned char character) { return character < 0x80 && std::isalnum(character) == 0; });
    hashes.push_back(hash_of_id(number_of_id(bare)));
  }
  if (hashes == hashes_of(ids)) hashes.clear();
  return hashes;
}

Names spelled_ids(const Field& ids) {
  if (ids.spellings) return *ids.spellings;
  Names names;
  for (int64_t row = 0; row < ids.samples(); ++row) names.push_back(std::to_string(id_in_row(ids, row)));
  return names;
}

}  // namespace baton
