// Files that hold arrays: IDX and NPY, plain or gzipped, and NPZ. The content, not the name, tells which.
#pragma once

#include <filesystem>
#include <functional>

#include "baton/engine/base/tensor.h"

namespace baton {

struct ArrayFile {
  /// Only its type, if the values stay on disk.
  Tensor values;
  /// IDX bytes with two or more axes to a sample. They are given a channel axis if they have none.
  bool pictures = false;
  /// Set if they stay on disk: fills `out` with the elements from `first` on. Any thread may call it.
  std::function<void(int64_t first, const Tensor& out)> read;
  /// Its name in an archive.
  std::string member;
};

struct ArrayOptions {
  /// Which array of an NPZ archive. Without `is_stated`, an archive's only array will do too.
  std::string member;
  bool is_stated = false;
  /// A larger array stays on disk, unless it is compressed or in Fortran's order.
  int64_t most_bytes = INT64_MAX;
};

ArrayFile read_array(const std::filesystem::path& path, const ArrayOptions& options = {});
void write_npy(const std::filesystem::path& path, const Tensor& tensor);

}  // namespace baton
