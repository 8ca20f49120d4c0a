// A model means one thing. One that comes from a run or an export brings its preparation along: the data is
// read as the model was trained, what still differs is reconciled by name, and the rest is refused.
#pragma once

#include "baton/orchestrator/experiment/model_card.h"

namespace baton {

/// Before any data is read: puts what the imported models need of it into `experiment.agreement`.
void agree_with_models(Experiment& experiment, const std::filesystem::path& folder);

/// Once a model is imported and its inputs have their fields: fits it to the data as that was read.
/// `setting` is its entry of `models`.
void fit_to_data(Experiment& experiment, Part& part, Setting& setting, const ModelCard& card);

/// Transposes pictures for a model that takes their channels at the other end.
void fit_channels(const Objective& objective, Part& part);

}  // namespace baton
