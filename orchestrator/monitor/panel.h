// The devices of a run, as a terminal shows them under the progress bar.
#pragma once

#include "baton/engine/base/spelling.h"
#include "baton/orchestrator/records/run_log.h"

namespace baton {

/// From a run's view. Of many devices it names those that need a look, and counts the rest.
Names device_panel(const Json& view);

}  // namespace baton
