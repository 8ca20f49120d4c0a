// One file in a zip archive, which is what an NPZ file is. libzip also knows the zip64 of large ones.
#pragma once

#include <filesystem>
#include <memory>
#include <mutex>
#include <span>
#include "baton/engine/base/spelling.h"

struct zip;
struct zip_file;

namespace baton {

class ZipMember {
 public:
  /// Opens the archive. Throws if it is damaged.
  explicit ZipMember(const std::filesystem::path& archive);

  /// Of all files in the archive.
  Names names() const;
  void open(const std::string& name);

  uint64_t size() const { return size_; }
  /// Whether it is not compressed, so that read_at() works.
  bool is_stored() const { return is_stored_; }
  /// Goes on where the last call stopped, and fills `out` unless the file ends. At its end, the checksum is
  /// verified.
  size_t read(std::span<std::byte> out);
  /// Fills `out`, or throws. Any thread may call it.
  void read_at(uint64_t offset, std::span<std::byte> out);

 private:
  std::unique_ptr<zip, void (*)(zip*)> archive_;
  std::unique_ptr<zip_file, int (*)(zip_file*)> file_;
  uint64_t size_ = 0;
  bool is_stored_ = false;
  std::mutex mutex_;
};

}  // namespace baton
