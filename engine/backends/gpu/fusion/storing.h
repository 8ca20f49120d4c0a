// Decides for each result that another kernel reads whether to store it, or to let that kernel compute it
// again.
#pragma once

#include "baton/engine/backends/gpu/fusion/groups.h"

namespace baton::gpu {

/// It also drops the members and the groups that are then left without a purpose.
Grouping choose_stored(const FusibleNodes& nodes, std::vector<Group> groups);

}  // namespace baton::gpu
