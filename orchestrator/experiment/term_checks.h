// What is wrong with a loss term, or may be, though its shapes fit.
#pragma once

#include "baton/orchestrator/experiment/experiment.h"

namespace baton {

/// For messages.
std::string describe_tensor(const Objective& objective, const TensorName& name);

/// Two classifiers that name their classes must agree in them, or the student would learn the wrong ones.
void check_same_classes(const Objective& objective, const Loss& loss, const SourceLocation& where);

/// For a term that the user has written. `mixes_samples` is for a file, whose kind does not say so.
void warn_of_term(Experiment& experiment, const Phase& phase, const Loss& loss, bool mixes_samples,
                  const SourceLocation& where);
void warn_of_correction(Experiment& experiment, const Loss& loss);

}  // namespace baton
