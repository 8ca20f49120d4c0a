// The steps from a file's content to a model that can be trained, in the order in which they run.
#pragma once

#include "baton/engine/onnx/model_file.h"

namespace baton {

/// Keeps only what the model's outputs need, in an order that can be run. An operation on weights and
/// constants alone goes just before its first reader, so that both land on the same stage. Throws for a
/// cycle, or a tensor that is defined twice or never.
void order_operations(ModelFile& file);

/// Rewrites the forms of older opsets, and a few idioms of exporters, into those that the operators take.
void upgrade_operations(Model& model);

/// Whether the file's metadata says which initializers are trained, as Baton's Python package writes it. That
/// package has checked its export against PyTorch, so nothing about such a file is guessed or mended.
bool states_roles(const ModelFile& file);
/// Decides which initializers are parameters, statistics, frozen buffers and constants.
void assign_roles(ModelFile& file);
/// The weights that it has frozen only because their names sound like those of buffers.
Names guessed_buffers(const ModelFile& file);

/// What the exporter's optimisations mean for training. `present` holds the file's initializers.
Names export_warnings(const ModelFile& file, const std::set<std::string>& present);

}  // namespace baton
