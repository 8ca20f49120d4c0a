// Picture files that have been checked, and are decoded again when a batch needs them. Only their index is in
// memory.
#pragma once

#include "baton/engine/data/reading.h"

namespace baton {

/// Finds the files under a folder, by their extensions in any case, and counts the others.
class FileFinder {
 public:
  FileFinder(const Reading& reading, Names extensions)
      : reading_(reading), extensions_(std::move(extensions)) {}

  /// Sorted, and with `folder` before each, as Reading::locate() takes them.
  Names files_under(const std::string& folder);
  /// The names of the folders directly in it. Files there are passed over.
  Names folders_in(const std::string& folder);
  void warn_of_passed() const;

 private:
  std::vector<std::filesystem::directory_entry> visible_entries(const std::string& folder);
  void pass(const std::string& name);

  const Reading& reading_;
  Names extensions_;
  int64_t hidden_ = 0;
  int64_t strays_ = 0;
  Names examples_;
};

std::string lower_extension(const std::filesystem::path& path);
inline const Names kPictureExtensions = {".jpg", ".jpeg", ".jpe", ".jfif", ".png"};

class PictureIndex {
 public:
  struct Entry {
    std::string file;
    Extent size;
    bool is_deep = false;
  };
  /// Throws if the sample with this place among the names is bad for another reason than its picture.
  using Check = std::function<void(size_t place, const Entry&)>;

  /// Decodes each on all cores, unless it has been checked before, and rejects the bad ones. `check` is
  /// called in order, so it can collect the others' labels.
  PictureIndex(const Names& names, PictureSteps steps, Reading& reading, const Check& check);

  const std::vector<Entry>& entries() const { return *entries_; }
  /// Throws if the steps leave the pictures in several sizes.
  Field pictures(const std::string& name, const std::filesystem::path& folder, const Reading& reading) const;
  /// The view that the field shows of each row.
  std::function<View(int64_t row, const Draw&)> views() const;

 private:
  /// Whether the field keeps 16 bits. Warns if that cuts some of the pictures.
  bool settle_depth(const std::string& name, const Reading& reading) const;

  std::shared_ptr<std::vector<Entry>> entries_ = std::make_shared<std::vector<Entry>>();
  PictureSteps steps_;
  uint64_t checksum_ = 0;
};

}  // namespace baton
