// References to tensors that lie in a file.
#pragma once

#include <ctime>

#include "baton/engine/base/reference.h"
#include "baton/engine/formats/file.h"
#include "baton/engine/formats/stored_type.h"

namespace baton {

/// The file stays open while any reference to it lives, so it may be deleted, or replaced by a rename. If it
/// is written over instead, reading throws.
///
/// It is read and not mapped: mapped pages count as the process's memory, and a file that is cut short would
/// kill the process that has mapped it.
class FileValues final : public ValueStore {
 public:
  explicit FileValues(const std::filesystem::path& path);

  const InputFile& file() const { return file_; }
  void read(uint64_t offset, std::span<std::byte> out) const override;
  void read_ahead(uint64_t offset, size_t bytes) const override;

 private:
  InputFile file_;
  timespec modified_;
};

/// As read_elements(), for a tensor that begins at `offset`. Floats of 16 or 32 bits are only referred to,
/// unless they are few.
Tensor refer_to_elements(const std::shared_ptr<FileValues>& values, uint64_t offset, StoredType stored,
                         const Shape& shape);

}  // namespace baton
