// Files that hold one array: IDX and NPY, plain or gzipped. The content, not the name, tells which.
#pragma once

#include <filesystem>

#include "baton/engine/base/tensor.h"

namespace baton {

struct ArrayFile {
  Tensor values;
  /// IDX bytes with two or more axes to a sample. They are given a channel axis if they have none.
  bool pictures = false;
};

ArrayFile read_array(const std::filesystem::path& path);
void write_npy(const std::filesystem::path& path, const Tensor& tensor);

}  // namespace baton
