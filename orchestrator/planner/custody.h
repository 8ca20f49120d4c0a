// Checks that a placement lets nothing leave a device that must stay there.
#pragma once

#include "baton/orchestrator/planner/deployment.h"
#include "baton/orchestrator/planner/fleet.h"

namespace baton {

/// Throws, naming the device, if the placement would send an owned field, a mere rearrangement of
/// one, or a kept weight. The stages concerned are pinned, so no later placement can. Adds a warning where
/// a field is easy to infer from what is sent.
void check_custody(const RunSchedule& schedule, const Catalog& catalog, std::vector<Warning>& warnings);

}  // namespace baton
