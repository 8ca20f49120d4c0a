// Reads an ONNX file without the values of its large initializers, which make up nearly all of it.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "baton/engine/formats/file.h"

namespace baton {

struct FileSpan {
  uint64_t offset = 0;
  uint64_t bytes = 0;
};

struct SkimmedModel {
  /// The serialised ModelProto, in which those initializers lack their `raw_data`.
  std::string proto;
  /// Where that lies in the file, by the number of the initializer.
  std::map<int, FileSpan> raw_data;
};

/// Nothing if the file is no sound protobuf.
std::optional<SkimmedModel> skim_model(const InputFile& file);

}  // namespace baton
