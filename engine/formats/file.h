// Reading and writing whole files, with errors that name the file.
#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <vector>

#include "baton/engine/base/tensor.h"

namespace baton {

/// A regular file, open for reading at any offset.
class InputFile {
 public:
  explicit InputFile(std::filesystem::path path);
  ~InputFile();
  InputFile(const InputFile&) = delete;
  InputFile& operator=(const InputFile&) = delete;

  const std::filesystem::path& path() const { return path_; }
  int descriptor() const { return descriptor_; }
  uint64_t size() const { return size_; }
  /// Fills `out`, or throws.
  void read(uint64_t offset, std::span<std::byte> out) const;

 private:
  std::filesystem::path path_;
  int descriptor_;
  uint64_t size_ = 0;
};

/// Refuses a file of more than `limit_bytes` before reading it.
std::string read_text_file(const std::filesystem::path& path, uint64_t limit_bytes);

uint64_t file_checksum(const std::filesystem::path& path);

enum class Readers : uint8_t { anyone, owner };

/// Replaces a regular file atomically and durably: a reader sees the old file or the whole new one. A
/// symbolic link stays, and its target is written. A FIFO or a device is written into.
void write_file(const std::filesystem::path& path, const std::vector<std::span<const std::byte>>& pieces,
                Readers readers = Readers::anyone);
/// The same for the bytes of tensors, which are read a block at a time.
void write_tensors(const std::filesystem::path& path, const std::vector<Tensor>& pieces,
                   Readers readers = Readers::anyone);
/// Copies text, to be one of those pieces.
Tensor tensor_of_bytes(std::string_view bytes);
void write_text_file(const std::filesystem::path& path, std::string_view text,
                     Readers readers = Readers::anyone);

void make_folder(const std::filesystem::path& path);

}  // namespace baton
