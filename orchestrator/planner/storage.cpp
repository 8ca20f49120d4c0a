#include "baton/orchestrator/planner/storage.h"

#include <algorithm>

namespace baton {
namespace {

int64_t frozen_bytes_on(const Deployment& deployment, const std::string& device) {
  std::map<std::string, TensorType> weights;
  for (const StageProgram& stage : deployment.stages) {
    if (deployment.placement[stage.index].runs_on(device)) weights.merge(stage.stored_frozen_types());
  }
  int64_t bytes = 0;
  for (const auto& entry : weights) bytes += static_cast<int64_t>(entry.second.bytes());
  return bytes;
}

int64_t averaging_bytes(const Clients& clients, const Model& model) {
  // In lock step: a part, the sum in double precision, and the mean, of one tensor at a time.
  constexpr int64_t kCopiesToAverage = 4;
  int64_t largest = 0;
  int64_t all = 0;
  for (const auto& [name, weight] : model.weights) {
    const auto bytes = static_cast<int64_t>(weight.role == Role::parameter ? weight.value.type().bytes() : 0);
    largest = std::max(largest, bytes);
    all += bytes;
  }
  if (clients.aggregation.kind == AggregationRule::Kind::supplied) return (clients.chosen() + 2) * all;
  if (clients.are_in_lock_step()) return kCopiesToAverage * largest;
  return std::min(kOrchestratorSpoolBytes, (clients.correction.has_variates ? 4 : 2) * all);
}

}  // namespace

Storage storage_of(const Experiment& experiment, const Phase& phase, const Deployment& deployment,
                   const std::vector<Offer>& offers) {
  // Two checkpoints stay while a third is written.
  constexpr int64_t kCheckpointFiles = 3;
  // Chunks on their way, in each direction.
  constexpr int64_t kLinkBytes = 8 << 20;
  const std::optional<Clients>& clients = experiment.clients;
  Storage storage{.replication = choose_replicas(experiment, phase, deployment, offers)};
  int64_t state_bytes = 0;
  int64_t links = 0;
  for (const std::string& device : deployment.devices(clients ? Names{clients->group} : Names{})) {
    const int64_t snapshot = snapshot_bytes(phase, deployment, device);
    const bool is_group = clients && device == clients->group;
    state_bytes +=
        snapshot * (is_group ? std::ssize(clients->members) : deployment.copies_on(experiment, device).count);
    links += is_group ? std::min(clients->chosen(), std::ssize(clients->seats)) : 1;
    // Frozen weights wait in the spool until they are in the cache.
    storage.disk_bytes[device] += (2 * frozen_bytes_on(deployment, device)) +
                                  (kKeptSnapshots * held_state_bytes(phase, deployment, device));
    if (const auto holder = storage.replication.holders.find(device);
        holder != storage.replication.holders.end())
      storage.disk_bytes[holder->second] += kKeptSnapshots * snapshot;
  }
  storage.orchestrator_disk_bytes = (kCheckpointFiles + kKeptSnapshots) * state_bytes;
  storage.orchestrator_memory_bytes = std::min(kOrchestratorSpoolBytes, kKeptSnapshots * state_bytes) +
                                      std::min(links * kLinkBytes, 2 * state_bytes) +
                                      (clients ? averaging_bytes(*clients, phase.objective.model) : 0);
  return storage;
}

}  // namespace baton
