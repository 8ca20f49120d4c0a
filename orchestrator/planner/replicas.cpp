#include "baton/orchestrator/planner/replicas.h"

#include <algorithm>

namespace baton {
namespace {

// An owner's stages never move, so a replica of them would serve nothing, and would let its holder undo the
// layers before the cut. And with several owners, a server's weights have learned from all of them.
bool may_replicate(const Experiment& experiment, const std::string& from, const std::string& to) {
  const auto is_owner = [&](const std::string& device) {
    return std::ranges::count(experiment.owned, device, &OwnedBlock::device) > 0;
  };
  return !is_owner(from) && !(is_owner(to) && experiment.owned.size() > 1);
}

int64_t state_bytes(const Phase& phase, const StageProgram& stage) {
  int64_t bytes = 0;
  const Graph& graph = stage.graphs[0];
  for (const Output& output : graph.outputs) {
    if (output.updates_state())
      bytes += static_cast<int64_t>(graph.type(output.tensor).bytes() *
                                    (1 + phase.training.optimizers.of(output.name).slots().size()));
  }
  return bytes;
}

}  // namespace

int64_t held_state_bytes(const Phase& phase, const Deployment& deployment, const std::string& device) {
  int64_t bytes = 0;
  for (const StageProgram& stage : deployment.stages) {
    if (deployment.placement[stage.index].runs_on(device)) bytes += state_bytes(phase, stage);
  }
  return bytes;
}

int64_t snapshot_bytes(const Phase& phase, const Deployment& deployment, const std::string& device) {
  int64_t bytes = 0;
  for (const StageProgram& stage : deployment.stages) {
    if (deployment.placement[stage.index].device == device) bytes += state_bytes(phase, stage);
  }
  return bytes;
}

// Each device's replicas go to a neighbour in the pipeline, which is where its layers are likeliest to move.
// A device keeps copies only if they take a small part of its free disk.
Replication choose_replicas(const Experiment& experiment, const Phase& phase, const Deployment& deployment,
                            const std::vector<Offer>& offers) {
  constexpr int64_t kPartOfDisk = 4;
  // With clients the orchestrator makes the checkpoints. With nowhere else to go, no recovery could use a
  // copy.
  if (experiment.clients || offers.size() < 2) return {};
  const Names working = deployment.devices();
  std::map<std::string, int64_t> room;
  for (const Offer& offer : offers) room[offer.device] = offer.disk_bytes / kPartOfDisk;
  const auto reserve = [&](const std::string& holder, const std::string& source) {
    const int64_t bytes = kKeptSnapshots * held_state_bytes(phase, deployment, source);
    if (bytes > room[holder]) return false;
    room[holder] -= bytes;
    return true;
  };
  Replication replication;
  for (const std::string& device : working) {
    if (reserve(device, device)) replication.keepers.insert(device);
  }
  for (size_t i = 0; working.size() > 1 && i < working.size(); ++i) {
    const std::string& neighbour = working[i + 1 < working.size() ? i + 1 : i - 1];
    // Pinned stages never move either, and their replica might take a slow link for minutes. A stage on
    // several devices has its copies already.
    const bool may_move = std::ranges::any_of(deployment.placement, [&](const PlacedStage& stage) {
      return stage.device == working[i] && !stage.pinned && stage.others.empty();
    });
    if (may_move && may_replicate(experiment, working[i], neighbour) &&
        replication.keepers.contains(neighbour) && reserve(neighbour, working[i]))
      replication.holders[working[i]] = neighbour;
  }
  return replication;
}

}  // namespace baton
