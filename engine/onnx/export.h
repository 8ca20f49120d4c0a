// Writes a model as ONNX, for inference.
#pragma once

#include <filesystem>
#include "baton/engine/model/model.h"

namespace baton {

/// The model must have no adapters, and all its inputs declared with a shape, as inference_model() leaves it.
/// `examples` gives sizes for their open axes. Weights of over `most_inline_bytes` in all go to "PATH.data".
void export_onnx(const Model& model, const std::map<std::string, TensorType>& examples,
                 const std::filesystem::path& path, const std::map<std::string, std::string>& metadata = {},
                 size_t most_inline_bytes = size_t{3} << 29U);

}  // namespace baton
