// The file has a line with the version, a line with the checksum of the rest, and then one line for each
// picture: its checksum, its height and its width.
#include "baton/engine/data/pictures/checked_pictures.h"

#include <fstream>
#include <sstream>

#include "baton/engine/base/checksum.h"
#include "baton/engine/formats/file.h"

namespace baton {
namespace {

/// Raise the number whenever the decoders refuse more files than before, or give any of them another size.
constexpr std::string_view kCacheVersion = "baton-pictures-1";
constexpr uint64_t kMostCacheBytes = uint64_t{1} << 30U;
/// Beyond this many, the pictures of other data sets are forgotten.
constexpr size_t kMostEntries = 100'000;

std::string header_for(std::string_view body) {
  return fmt::format("{}\n{}\n", kCacheVersion, Checksum().add(body).text());
}

}  // namespace

CheckedPictures CheckedPictures::load(const std::filesystem::path& file) {
  std::string text;
  try {
    text = read_text_file(file, kMostCacheBytes);
  } catch (const Error&) {
    return {};
  }
  // A wrong size would later be reported as a picture that has changed, so damage must be noticed here.
  const size_t header_bytes = header_for("").size();
  if (text.size() < header_bytes ||
      !text.starts_with(header_for(std::string_view(text).substr(header_bytes))))
    return {};
  CheckedPictures table;
  std::istringstream words(text.substr(header_bytes));
  uint64_t checksum = 0;
  Extent size;
  while (words >> checksum >> size.height >> size.width) table.entries_[checksum] = {.size = size};
  return table;
}

std::string CheckedPictures::text() const {
  const bool keeps_all = entries_.size() <= kMostEntries;
  std::string body;
  for (const auto& [checksum, entry] : entries_) {
    if (keeps_all || entry.is_in_use)
      body += fmt::format("{} {} {}\n", checksum, entry.size.height, entry.size.width);
  }
  return header_for(body) + body;
}

void CheckedPictures::save(const std::filesystem::path& file, std::string_view text) {
  // No sync, since an orchestrator calls this between its heartbeats. load() notices a torn file.
  std::ofstream(file, std::ios::binary) << text;
}

std::optional<Extent> CheckedPictures::find(uint64_t checksum) const {
  const auto found = entries_.find(checksum);
  if (found == entries_.end()) return std::nullopt;
  return found->second.size;
}

void CheckedPictures::note(uint64_t checksum, Extent size) {
  const bool is_new = entries_.insert_or_assign(checksum, Entry{.size = size, .is_in_use = true}).second;
  has_grown_ |= is_new;
}

}  // namespace baton
