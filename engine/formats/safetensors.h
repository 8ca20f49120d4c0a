// The safetensors format: named tensors behind a JSON header.
#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "baton/engine/base/tensor.h"

namespace baton {

struct Safetensors {
  TensorMap tensors;
  std::map<std::string, std::string> metadata;
};

/// Half and double precision become float32. Refuses a file whose tensors do not tile its data exactly.
Safetensors read_safetensors(const std::filesystem::path& path);
/// The same, but the large tensors are references into the file.
Safetensors open_safetensors(const std::filesystem::path& path);

/// Opens a safetensors file, or the JSON index of a model that is sharded into several.
TensorMap open_weights(const std::filesystem::path& path);

/// The files that such an index names, by tensor.
std::map<std::string, std::filesystem::path> read_shard_index(const std::filesystem::path& path);

/// Atomic. The same tensors always give the same bytes. References are read a block at a time.
void write_safetensors(const std::filesystem::path& path, const Safetensors& content);

}  // namespace baton
