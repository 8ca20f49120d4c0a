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
/// A device keeps copies only if two of each take a small part of its memory, and one that its stages leave
/// free.
void choose_replicas(const Names& working, const Forecast& forecast, const Roster& roster,
                     std::map<std::string, Plan>& plans) {
  constexpr int64_t kPartOfMemory = 8;
  if (roster.members().size() < 2) return;
  std::map<std::string, int64_t> room;
  const auto role_of = [&](const std::string& device) -> PipelineRole& {
    return std::get<PipelineRole>(plans.at(device).role);
  };
  const auto reserve = [&](const std::string& holder, const std::string& owner) {
    const int64_t bytes = 2 * snapshot_bytes(plans.at(owner));
    const int64_t memory_bytes = roster.members().at(holder).memory_bytes;
    int64_t& left =
        room.try_emplace(holder, memory_bytes > 0 ? std::min(memory_bytes / kPartOfMemory,
                                                             memory_bytes - forecast.devices.at(holder).bytes)
                                                  : INT64_MAX)
            .first->second;
    if (bytes > left) return false;
    left -= bytes;
    return true;
  };
  for (const std::string& device : working) role_of(device).keeps_copies = reserve(device, device);
  for (size_t i = 0; working.size() > 1 && i < working.size(); ++i) {
    const std::string& neighbour = working[i + 1 < working.size() ? i + 1 : i - 1];
    if (role_of(neighbour).keeps_copies && reserve(neighbour, working[i]))
      role_of(working[i]).replica_to = neighbour;
  }
}

/// The first graph, and those for the sizes of a client's batches.
std::vector<int> graphs_for(const Segment& segment, const Client& client) {
  const int64_t full = segment.phase->training.batching.batch_size;
  std::vector<int> graphs;
  for (const auto& [kind, index] : segment.graph_index) {
    const auto is_needed = [&, mode = kind.first, size = kind.second](Source source) {
      const int64_t samples = client.samples.at(source);
      return (source == kTraining) == (mode == Mode::training) &&
             (size == std::min(samples, full) || size == samples % full);
    };
    if (index == 0 || std::ranges::any_of(kSources, is_needed)) graphs.push_back(index);
  }
  return graphs;
}

Feeding feeding_for(const Experiment& experiment, const Phase& phase, const Deployment& deployment,
                    const OwnedBlock& owned) {
  const Training& training = phase.training;
  Feeding feeding{owned.request,    owned.checksum,
                  owned.rows,       training.batching.batch_size,
                  training.shuffle, phase.shuffle_seed(experiment.seed, owned.request.client.value_or(0))};
  std::set<std::string> names;
  for (const Field& field : experiment.objective.data.fields) {
    if (field.owner == owned.holder) names.insert(field.name);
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

void add_stages(const Experiment& experiment, const Segment& segment, const Deployment& deployment,
                const std::string& device, bool is_working, Plan& plan) {
  const Client* client = experiment.client(device);
  ServerRole server;
  for (const StageProgram& stage : deployment.stages) {
    const PlacedStage& placed = deployment.placement[stage.index];
    plan.stage_devices.push_back(placed.on_clients && client != nullptr ? device : placed.device);
    if (placed.on_clients && client == nullptr) server.client_stages.push_back(stage.index);
    if (is_working && plan.stage_devices.back() == device) plan.stages.push_back(stage);
    // In the asynchronous pipeline no device waits for another's norms.
    if (std::ranges::any_of(stage.graphs[0].outputs, &Output::updates_state) &&
        (deployment.versions.empty() || placed.device == device))
      plan.updating_stages.push_back(stage.index);
    if (placed.keeps_weights) plan.start.keeping_stages.push_back(stage.index);
  }
  plan.codecs = experiment.codecs;
  if (deployment.versions.contains(device)) plan.role = PipelineRole{deployment.versions.at(device)};
  if (!experiment.clients || !is_working) return;
  server.exchange = experiment.clients->exchange;
  if (client == nullptr) {
    for (int copy = 0; !experiment.clients->take_turns() && copy < std::ssize(experiment.clients->members);
         ++copy)
      server.copies.push_back(graphs_for(segment, experiment.clients->members[copy]));
    plan.role = std::move(server);
    return;
  }
  plan.role = ClientRole{experiment.clients->exchange};
  const std::vector<int> needed = graphs_for(segment, *client);
  for (StageProgram& stage : plan.stages) {
    for (int index = 0; index < std::ssize(stage.graphs); ++index) {
      if (std::ranges::count(needed, index) == 0) stage.graphs[index] = {};
    }
  }
}

bool can_dial(const Member& from, const Member& to) {
  // A loopback address means another machine's own to anyone who is not here too.
  return to.address.port != 0 && (from.address.is_loopback() || !to.address.is_loopback());
}

}  // namespace

// Clients have no links to each other. They dial the others where they can, so that a server does not hold a
// socket for each.
std::vector<Peer> peers_of(const Experiment& experiment, const Member& member, const Names& working,
                           const Roster& roster, const DevicePairs& relayed) {
  std::vector<Peer> peers;
  const bool is_client = experiment.client(member.name()) != nullptr;
  for (const std::string& name : working) {
    const Member& peer = roster.members().at(name);
    const bool to_client = experiment.clients && experiment.device(name).group == experiment.clients->group;
    if (name == member.name() || (is_client && to_client)) continue;
    const bool dials = can_dial(member, peer) && !(to_client && can_dial(peer, member)) &&
                       !relayed.contains(std::minmax(member.name(), name));
    peers.push_back({name, peer.key, dials ? peer.address.text() : "",
                     experiment.link_emulation(Party::device(member.name()), Party::device(name))});
  }
  return peers;
}

std::map<std::string, Plan> make_plans(const Experiment& experiment, const Segment& segment,
                                       const Deployment& deployment, const Names& working,
                                       const Roster& roster, Vault& vault, const DevicePairs& relayed) {
  const Phase& phase = *segment.phase;
  std::map<std::string, Plan> plans;
  for (const auto& [device, member] : roster.members()) {
    const Device& limits = experiment.device(device);
    Plan& plan = plans[device] = {experiment.seed,
                                  phase.training.optimizers,
                                  phase.training.clip_norm,
                                  {limits.threads, limits.memory_bytes, limits.backend}};
    plan.start.step = vault.newest().step;
    add_stages(experiment, segment, deployment, device, std::ranges::count(working, device) > 0, plan);
    if (plan.stages.empty()) continue;
    plan.start.checksums = vault.checksums(plan.stages, plan.optimizers);
    for (const auto& entry : plan.start.checksums) {
      if (vault.is_kept(entry.first)) plan.start.stored.push_back(entry.first);
    }
    const auto owned = std::ranges::find(experiment.owned, device, &OwnedBlock::device);
    if (owned != experiment.owned.end()) plan.feeding = feeding_for(experiment, phase, deployment, *owned);
    plan.peers = peers_of(experiment, member, working, roster, relayed);
  }
  // With clients, the orchestrator makes the checkpoints, so no agent has a copy.
  if (!experiment.clients) choose_replicas(working, deployment.forecast, roster, plans);
  return plans;
}

}  // namespace baton
