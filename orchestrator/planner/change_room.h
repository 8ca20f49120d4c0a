// How much the two ends of a link may remember of its samples, where the links send changes.
#pragma once

#include <vector>

#include "baton/orchestrator/planner/deployment.h"
#include "baton/orchestrator/planner/offers.h"

namespace baton {

/// By device, for a deployment that has been fitted to these offers. All links get the room of the tightest.
std::map<std::string, ChangeRoom> room_for_changes(const Experiment& experiment, const Deployment& deployment,
                                                   const std::vector<Offer>& offers);

}  // namespace baton
