// Each agent's share of a deployment.
#pragma once

#include <set>
#include "baton/orchestrator/checkpoints/vault.h"
#include "baton/orchestrator/coordinator/roster.h"
#include "baton/orchestrator/planner/deployment.h"

namespace baton {

/// Pairs of devices, the lower name first.
using DevicePairs = std::set<std::pair<std::string, std::string>>;

/// A plan for every member, from the vault's newest checkpoint and the order `first_sequence`. The `relayed`
/// pairs are not told to dial each other.
std::map<std::string, Plan> make_plans(const Experiment& experiment, const Phase& phase,
                                       int64_t first_sequence, const Deployment& deployment,
                                       const Roster& roster, Vault& vault, const DevicePairs& relayed);

}  // namespace baton
