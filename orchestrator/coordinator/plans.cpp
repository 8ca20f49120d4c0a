#include "baton/orchestrator/coordinator/plans.h"

#include <algorithm>

namespace baton {
namespace {

/// The bytes of one snapshot.
int64_t snapshot_bytes(const Plan& plan) {
  int64_t bytes = 0;
  for (const StageProgram& stage : plan.stages) {
    const Graph& graph = stage.graphs[0];
    for (const Output& output : graph.outputs) {
      if (output.updates_state())
        bytes += static_cast<int64_t>(graph.type(output.tensor).bytes() *
                                      (1 + plan.optimizers.of(output.name).slots().size()));
    }
  }
  return bytes;
}

/// Each device's replicas go to a neighbour in the pipeline, which is where its layers are likeliest to move.
/// A device keeps copies only if two of each take a small part of its memory.
void choose_replicas(const Names& working, const Roster& roster, std::map<std::string, Plan>& plans) {
  constexpr int64_t kPartOfMemory = 8;
  if (roster.members().size() < 2) return;
  std::map<std::string, int64_t> room;
  const auto reserve = [&](const std::string& holder, const std::string& owner) {
    const int64_t bytes = 2 * snapshot_bytes(plans.at(owner));
    const int64_t memory_bytes = roster.members().at(holder).memory_bytes;
    int64_t& left =
        room.try_emplace(holder, memory_bytes > 0 ? memory_bytes / kPartOfMemory : INT64_MAX).first->second;
    if (bytes > left) return false;
    left -= bytes;
    return true;
  };
  for (const std::string& device : working) plans.at(device).keeps_copies = reserve(device, device);
  for (size_t i = 0; working.size() > 1 && i < working.size(); ++i) {
    const std::string& neighbour = working[i + 1 < working.size() ? i + 1 : i - 1];
    if (plans.at(neighbour).keeps_copies && reserve(neighbour, working[i]))
      plans.at(working[i]).replica_to = neighbour;
  }
}

Feeding feeding_for(const Experiment& experiment, const Phase& phase, const Deployment& deployment,
                    const OwnedBlock& owned) {
  const Training& training = phase.training;
  Feeding feeding{owned.request,    owned.checksum,
                  owned.rows,       training.batching.batch_size,
                  training.shuffle, phase.shuffle_seed(experiment.seed)};
  std::set<std::string> names;
  for (const Field& field : experiment.objective.data.fields) {
    if (field.owner == owned.device) names.insert(field.name);
  }
  const std::vector<Loss>& losses = phase.objective.losses;
  for (int place = 0; place < std::ssize(losses); ++place) {
    if (!names.contains(losses[place].item_field)) continue;
    feeding.terms[place] = losses[place];
    names.insert(scale_input(losses[place]));
  }
  std::set<std::tuple<int, int, int, std::string>> reads;
  for (const StageProgram& stage : deployment.stages) {
    for (int graph = 0; graph < std::ssize(stage.graphs); ++graph) {
      for (const TensorInfo& tensor : stage.graphs[graph].tensors) {
        if (tensor.role == Role::input && names.contains(tensor.name))
          reads.emplace(graph, stage.index, tensor.lane, tensor.name);
      }
    }
  }
  for (const auto& [graph, stage, lane, name] : reads) feeding.routes.push_back({graph, stage, lane, name});
  return feeding;
}

}  // namespace

std::map<std::string, Plan> make_plans(const Experiment& experiment, const Phase& phase,
                                       int64_t first_sequence, const Deployment& deployment,
                                       const Roster& roster, Vault& vault, const DevicePairs& relayed) {
  const Names working = deployment.devices();
  std::map<std::string, Plan> plans;
  for (const auto& [device, member] : roster.members()) {
    const Device& limits = experiment.device(device);
    Plan& plan = plans[device] = {experiment.seed, phase.training.optimizers, phase.training.clip_norm,
                                  limits.threads,  limits.memory_bytes,       limits.backend};
    plan.step = vault.newest().step;
    plan.first_sequence = first_sequence;
    for (const StageProgram& stage : deployment.stages) {
      plan.stage_devices.push_back(deployment.placement[stage.index].device);
      if (plan.stage_devices.back() == device) plan.stages.push_back(stage);
      if (std::ranges::any_of(stage.graphs[0].outputs, &Output::updates_state))
        plan.updating_stages.push_back(stage.index);
      if (deployment.placement[stage.index].keeps_weights) plan.keeping_stages.push_back(stage.index);
    }
    plan.state = vault.checksums(plan.stages, plan.optimizers);
    for (const auto& entry : plan.state) {
      if (vault.is_kept(entry.first)) plan.stored.push_back(entry.first);
    }
    const auto owned = std::ranges::find(experiment.owned, device, &OwnedBlock::device);
    if (owned != experiment.owned.end()) plan.feeding = feeding_for(experiment, phase, deployment, *owned);
    for (const std::string& name : working) {
      const Member& peer = roster.members().at(name);
      // A loopback address means another machine's own to anyone who is not here too.
      const bool can_dial = peer.address.port != 0 &&
                            (member.address.is_loopback() || !peer.address.is_loopback()) &&
                            !relayed.contains(std::minmax(device, name));
      if (name != device && !plan.stages.empty())
        plan.peers.push_back({name, peer.key, can_dial ? peer.address.text() : ""});
    }
  }
  choose_replicas(working, roster, plans);
  return plans;
}

}  // namespace baton
