// Remembers the picture files that have been decoded without fault, by the checksum of their bytes. Checking
// a known file again then costs only reading it, which is many times faster than decoding.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <unordered_map>

#include "baton/engine/samples/picture.h"

namespace baton {

/// Its name in an agent's --state folder.
inline constexpr const char* kCheckedPicturesFile = "checked-pictures";

/// Several threads may call find() at once, while none calls anything else.
class CheckedPictures {
 public:
  /// The file is only a cache. One that is missing, damaged or of another version gives an empty table.
  static CheckedPictures load(const std::filesystem::path& file);
  /// What such a file holds.
  std::string text() const;
  /// Writes such a text. A file that cannot be written costs time later, and nothing else.
  static void save(const std::filesystem::path& file, std::string_view text);

  /// The size of the picture in a file with this checksum.
  std::optional<Extent> find(uint64_t checksum) const;
  /// For each sound file that is met, whether it is known or not.
  void note(uint64_t checksum, Extent size);

  bool empty() const { return entries_.empty(); }
  /// Whether it has learnt of any file since it was loaded.
  bool has_grown() const { return has_grown_; }

 private:
  struct Entry {
    Extent size;
    /// It was met since the table was loaded.
    bool is_in_use = false;
  };

  std::unordered_map<uint64_t, Entry> entries_;
  bool has_grown_ = false;
};

}  // namespace baton
