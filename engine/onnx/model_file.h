// An ONNX file's content as plain structs, before any of it is rewritten.
#pragma once

#include <filesystem>
#include <set>
#include "baton/engine/model/model.h"

namespace baton {

/// What PyTorch's newer exporter records of a tensor in its module.
enum class Origin : uint8_t { parameter, buffer, constant };

struct ModelFile {
  /// In the file's order and opset. Initializers are parameters, and Constant nodes are constants.
  Model model;
  std::string producer;
  std::map<std::string, std::string> metadata;
  /// By name. Empty for other exporters.
  std::map<std::string, Origin> origins;
  /// Whether that exporter's optimiser ran, which turns all Constant nodes into initializers.
  bool optimized = false;
  /// The nodes that are all that an export left of a dropout module.
  Names lost_dropouts;
  /// For each tensor of a type that cannot be held, that type.
  std::map<std::string, std::string> foreign_types;
};

/// An operator from another domain gets the type "DOMAIN.NAME".
ModelFile read_model_file(const std::filesystem::path& path);

/// Reads a file that holds one TensorProto, as ONNX's test cases do.
Tensor read_onnx_tensor(const std::filesystem::path& path);

}  // namespace baton
