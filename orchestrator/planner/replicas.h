// Which devices keep copies of the snapshots in memory, so that a recovery need not send them again.
#pragma once

#include "baton/orchestrator/planner/deployment.h"
#include "baton/orchestrator/planner/offers.h"

namespace baton {

struct Replication {
  /// Those that have the memory to keep their own snapshots, and a neighbour's.
  std::set<std::string> keepers;
  /// By device: the one that gets replicas of its snapshots.
  std::map<std::string, std::string> holders;
};

/// `offers` are all devices that are there, spares included.
Replication choose_replicas(const Experiment& experiment, const Phase& phase, const Deployment& deployment,
                            const std::vector<Offer>& offers);

}  // namespace baton
