// Which tensors a loss term reads: those that it names, and by default the student's, the teacher's or the
// labels.
#pragma once

#include "baton/orchestrator/experiment/experiment.h"

namespace baton {

/// A moving average, or a model with `frozen: true` beside others.
bool is_teacher(Experiment& experiment, const Part& part);

/// Sets the term's prediction, and its targets or operands. `type_of` gives the types for some number of
/// samples. Returns whether the term is a file whose value for a sample depends on the others.
bool read_term_tensors(Experiment& experiment, const Objective& objective, Setting& setting, Loss& loss,
                       const std::filesystem::path& folder,
                       const std::function<TensorType(const TensorName&)>& type_of);

}  // namespace baton
