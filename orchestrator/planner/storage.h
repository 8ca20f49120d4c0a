// What a deployment takes beside its agents' memory: their disks, and the orchestrator's memory and disk.
#pragma once

#include "baton/orchestrator/planner/replicas.h"

namespace baton {

/// Of the weights that the orchestrator has been sent, it holds this much in memory. The rest waits on disk.
inline constexpr int64_t kOrchestratorSpoolBytes = 32 << 20;

/// Each figure is the most that it can come to.
struct Storage {
  Replication replication;
  /// By device or group: frozen weights, snapshots and replicas.
  std::map<std::string, int64_t> disk_bytes;
  /// What running adds to the memory that reading the experiment has taken.
  int64_t orchestrator_memory_bytes = 0;
  int64_t orchestrator_disk_bytes = 0;
};

Storage storage_of(const Experiment& experiment, const Phase& phase, const Deployment& deployment,
                   const std::vector<Offer>& offers);

}  // namespace baton
