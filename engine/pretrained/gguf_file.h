// The GGUF format, version 3: typed metadata, and then aligned tensors.
#pragma once

#include <filesystem>
#include <variant>

#include "baton/engine/base/spelling.h"
#include "baton/engine/base/tensor.h"

namespace baton {

struct GgufFile {
  /// A whole number is written in 32 bits: unsigned by itself, and signed in a list.
  using Entry = std::variant<int64_t, float, bool, std::string, Ints, std::vector<float>, Names>;

  std::vector<std::pair<std::string, Entry>> metadata;
  /// In float32 or float16.
  std::vector<std::pair<std::string, Tensor>> tensors;
};

void write_gguf(const std::filesystem::path& path, const GgufFile& file);

}  // namespace baton
