// Reads an ONNX model for training or inference. docs/onnx.md says what is supported.
#pragma once

#include <filesystem>
#include "baton/engine/model/model.h"

namespace baton {

struct ImportedModel {
  /// Each of its operations is a layer.
  Model model;
  /// What the way in which it was exported means for training.
  std::vector<Warning> warnings;
  std::map<std::string, std::string> metadata;
  /// The weights that are frozen only because their names sound like those of buffers.
  Names guessed_buffers;
  /// Baton's Python package has written it, and it computes what the user's PyTorch model does.
  bool is_own_export = false;
};

/// With `end`, the name of an output, tensor or node, the model has that one output and nothing that follows
/// it. Throws one Error that lists all the operators and types that are not supported.
ImportedModel import_onnx(const std::filesystem::path& path, const std::string& end = "");
/// The same, but the large weights are references into the file.
ImportedModel outline_onnx(const std::filesystem::path& path, const std::string& end = "");

/// Without reading the graph. Of a damaged file it gives what it can, and leaves the error to import_onnx().
std::map<std::string, std::string> read_onnx_metadata(const std::filesystem::path& path);

/// Whether the file fixes the size of an input's first axis.
bool has_fixed_batch(const Model& model);

/// Rewrites a model with a fixed batch size so that it takes any, and checks on random inputs that it
/// computes the same. `examples` gives the inputs' other axes. Throws if it finds no such rewrite.
void free_batch_size(Model& model, const std::map<std::string, TensorType>& examples);

}  // namespace baton
