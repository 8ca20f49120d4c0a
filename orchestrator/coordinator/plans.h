// Each agent's share of a deployment.
#pragma once

#include <set>
#include "baton/orchestrator/checkpoints/vault.h"
#include "baton/orchestrator/coordinator/roster.h"
#include "baton/orchestrator/planner/deployment.h"

namespace baton {

/// Pairs of devices, the lower name first.
using DevicePairs = std::set<std::pair<std::string, std::string>>;

/// The others among `working` that a member exchanges tensors with.
std::vector<Peer> peers_of(const Experiment& experiment, const Member& member, const Names& working,
                           const Roster& roster, const DevicePairs& relayed);

/// A plan for every member, from the vault's newest checkpoint. `working` are the devices that take part. The
/// `relayed` pairs are not told to dial each other.
std::map<std::string, Plan> make_plans(const Experiment& experiment, const Segment& segment,
                                       const Deployment& deployment, const Names& working,
                                       const Roster& roster, Vault& vault, const DevicePairs& relayed);

}  // namespace baton
