// Which devices keep copies of the snapshots, so that a recovery need not send them again.
#pragma once

#include "baton/orchestrator/planner/deployment.h"
#include "baton/orchestrator/planner/offers.h"

namespace baton {

/// How many snapshots may be on their way to the orchestrator at once.
inline constexpr int64_t kMostSnapshotsUnderWay = 2;
/// Those, and the newest whole one.
inline constexpr int64_t kKeptSnapshots = kMostSnapshotsUnderWay + 1;

/// Of all that training changes on the device.
int64_t held_state_bytes(const Phase& phase, const Deployment& deployment, const std::string& device);
/// What it uploads of that. Of a stage on several devices, only the first does.
int64_t snapshot_bytes(const Phase& phase, const Deployment& deployment, const std::string& device);

struct Replication {
  /// Those that have the disk to keep their own snapshots, and a neighbour's.
  std::set<std::string> keepers;
  /// By device: the one that gets replicas of its snapshots.
  std::map<std::string, std::string> holders;
};

/// `offers` are all devices that are there, spares included.
Replication choose_replicas(const Experiment& experiment, const Phase& phase, const Deployment& deployment,
                            const std::vector<Offer>& offers);

}  // namespace baton
