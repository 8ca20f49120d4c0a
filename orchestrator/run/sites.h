// What a run of training does for its sites, beside the rounds: it notes those that are new or have new data,
// and makes the files of the final model that they keep.
#pragma once

#include "baton/orchestrator/coordinator/run_event.h"
#include "baton/orchestrator/experiment/experiment.h"
#include "baton/orchestrator/run/stop_source.h"

namespace baton {

/// An event for each client whose data the run in the folder has not had so far, and has from after this step
/// on.
std::vector<RunEvent> news_of_sites(const Experiment& experiment, const std::filesystem::path& folder,
                                    int64_t step);

/// Writes the run's final weights, and returns the files of `baton export` for them: ONNX with the
/// preparation, or for a language model a folder for transformers. If the owner has kept some weights,
/// nothing can be exported here, so it is the file of the others. Each is a tensor of bytes that refers to an
/// open file.
TensorMap export_for_sites(const Experiment& experiment, const std::filesystem::path& folder,
                           const TensorMap& state, const StopSource& stop);

}  // namespace baton
