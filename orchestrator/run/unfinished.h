// Says when a command takes its weights from a checkpoint.
#pragma once

#include "baton/orchestrator/experiment/trained.h"
#include "baton/orchestrator/records/run_folder.h"
#include "baton/orchestrator/run/observer.h"

namespace baton {

/// Does nothing if the source is no run's folder, or that of a finished one.
inline void warn_if_unfinished(const TrainedRun& run, Observer& observer) {
  if (!RunFolder::holds_a_run(run.folder)) return;
  if (const std::optional<int64_t> step = run.unfinished_step())
    observer.on_warning(
        {.message = fmt::format("the run has not finished, so its model is that of the checkpoint at step {}",
                                *step)});
}

}  // namespace baton
