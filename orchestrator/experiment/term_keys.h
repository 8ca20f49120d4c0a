// The keys of a loss term that take more than the term itself to read: files, names of classes, and tensors.
#pragma once

#include "baton/orchestrator/experiment/experiment.h"

namespace baton {

TensorName tensor_of(const Part& part, const std::string& output);
/// A field, a model's output (`net`) or a layer's (`net.pool1`). `what` is for the error.
TensorName resolve_tensor(const Objective& objective, const Setting& name, const char* what);
/// One name, a list of them, or a map from each to its weight.
std::vector<Loss::Target> read_targets(const Objective& objective, const Setting& setting);

/// Turns `class_weights` that are `balanced`, or given by name, into the term's list.
void read_named_class_weights(const Objective& objective, Setting& term, Loss& loss);

/// Opens the `file` of a term, and sets its options and operands from `inputs`. Without that key, the file
/// takes the term's `prediction`, and then its `target`. `type_of` gives the types for some number of
/// samples. Returns whether its value for a sample depends on the others.
bool read_loss_file(const Objective& objective, Setting& term, Loss& loss,
                    const std::filesystem::path& folder,
                    const std::function<TensorType(const TensorName&)>& type_of);

/// For `blocks: true`: each block of a student that `keep_layers` has made, and the teacher's that it stands
/// for. That is the last one before the student's next block, whose input it gave.
std::vector<std::pair<TensorName, TensorName>> paired_blocks(const Objective& objective, const Loss& loss,
                                                             const Setting& key);

}  // namespace baton
