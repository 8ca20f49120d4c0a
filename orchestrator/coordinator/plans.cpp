#include "baton/orchestrator/coordinator/plans.h"

#include <algorithm>
#include "baton/orchestrator/experiment/resume.h"
#include "baton/orchestrator/planner/replicas.h"

namespace baton {
namespace {

/// The first graph, and those for the sizes of a client's batches. A worker, for which `client` is null,
/// needs all.
std::vector<int> graphs_for(const Segment& segment, const Client* client) {
  const int64_t full = segment.phase->training.batching.batch_size;
  std::vector<int> graphs;
  for (const auto& [kind, index] : segment.graph_index) {
    const auto is_needed = [&, mode = kind.mode, size = kind.samples](Source source) {
      const int64_t samples = client->samples.at(source);
      return (source == kTraining) == (mode == Mode::training) &&
             (size == std::min(samples, full) || size == samples % full);
    };
    if (index == 0 || client == nullptr || std::ranges::any_of(kSources, is_needed)) graphs.push_back(index);
  }
  return graphs;
}

/// Nothing if the device owns no data.
std::optional<Feeding> feeding_for(const Experiment& experiment, const Phase& phase,
                                   const Deployment& deployment, const std::string& device) {
  const bool has_all = experiment.is_in_group(device) && experiment.clients->has_workers;
  const auto is_its = [&](const OwnedBlock& block) { return has_all || block.device == device; };
  const auto first = std::ranges::find_if(experiment.owned, is_its);
  if (first == experiment.owned.end()) return std::nullopt;
  const OwnedBlock& owned = *first;
  Feeding feeding{.rows = owned.rows,
                  .batch_size = phase.training.batching.batch_size,
                  .shuffle = phase.training.shuffle,
                  .draws_lots = phase.objective.privacy.has_value()};
  for (const OwnedBlock& block : experiment.owned) {
    if (is_its(block))
      feeding.shares.push_back(
          {.request = block.request,
           .checksum = block.checksum,
           .shuffle_seed = phase.shuffle_seed(experiment.seed, block.request.client.value_or(0))});
  }
  if (experiment.kept_answers && experiment.kept_answers->first == device)
    feeding.answers = experiment.kept_answers->second;
  // The owner gives its fields, and the scale of each loss term that counts its labels.
  std::set<std::string> names;
  if (experiment.objective.data.fields[0].owner == owned.holder) names.insert(kLotInput);
  for (const Field& field : experiment.objective.data.fields) {
    if (field.owner == owned.holder) names.insert(field.name);
  }
  const std::vector<Loss>& losses = phase.objective.losses;
  for (int place = 0; place < std::ssize(losses); ++place) {
    if (!names.contains(losses[place].item_field)) continue;
    feeding.terms[place] = losses[place];
    names.insert(scale_input(losses[place]));
  }
  const auto is_padded = [&](const std::string& name) {
    const Field* field = experiment.objective.data.find(name);
    return field != nullptr && field->is_padded();
  };
  std::set<std::tuple<int, int, int, std::string, int64_t>> reads;
  for (const StageProgram& stage : deployment.stages) {
    for (int graph = 0; graph < std::ssize(stage.graphs); ++graph) {
      for (const TensorInfo& tensor : stage.graphs[graph].tensors) {
        if (tensor.role == Role::input && names.contains(tensor.name))
          reads.emplace(graph, stage.index, tensor.lane, tensor.name,
                        is_padded(tensor.name) ? tensor.type.shape.back() : 0);
      }
    }
  }
  for (const auto& [graph, stage, lane, name, length] : reads)
    feeding.routes.push_back({.graph = graph, .stage = stage, .lane = lane, .name = name, .length = length});
  return feeding;
}

void say_whence_lots_come(const RunState& run, const std::string& device, Feeding& feeding) {
  const Experiment& experiment = run.experiment();
  if (experiment.are_owners_local()) {
    const Secret secret = run.options.privacy_secret.derive("owners");
    feeding.given_secret.assign(secret.bytes.begin(), secret.bytes.end());
  } else if (!experiment.clients && experiment.owned.size() > 1) {
    const std::string& partner = experiment.owned[experiment.owned[0].device == device ? 1 : 0].device;
    feeding.partner_key = run.membership.members().at(partner).key;
  }
}

/// Says where every stage is, and gives the device its own.
void add_stages(const Deployment& deployment, const std::string& device, bool is_client, Plan& plan) {
  for (const StageProgram& stage : deployment.stages) {
    const PlacedStage& placed = deployment.placement[stage.index];
    const bool is_own = placed.on_clients ? is_client : placed.runs_on(device);
    plan.replicas.push_back(placed.on_clients && is_client ? Replicas{{device}}
                                                           : deployment.replicas[stage.index]);
    if (is_own) plan.stages.push_back(deployment.program_on(stage.index, device));
    // In the asynchronous pipeline no device waits for another's norms.
    const bool shares_norms = deployment.versions.empty() || placed.runs_on(device);
    if (shares_norms && std::ranges::any_of(stage.graphs[0].outputs, &Output::updates_state))
      plan.updating_stages.push_back(stage.index);
    if (placed.keeps_weights) plan.start.keeping_stages.push_back(stage.index);
  }
}

/// Empties the graphs for sizes of batch that the client never has, so that it does not compile them.
void drop_unused_graphs(const Segment& segment, const Client& client, Plan& plan) {
  const std::vector<int> needed = graphs_for(segment, &client);
  for (StageProgram& stage : plan.stages) {
    for (int index = 0; index < std::ssize(stage.graphs); ++index) {
      if (std::ranges::count(needed, index) == 0) stage.graphs[index] = {};
    }
  }
}

ServerRole server_role(const Clients& clients, const Segment& segment, const Deployment& deployment) {
  ServerRole role{.exchange = clients.exchange};
  for (const StageProgram& stage : deployment.stages) {
    if (deployment.placement[stage.index].on_clients) role.client_stages.push_back(stage.index);
  }
  // Clients that take turns share one copy of the server's stages.
  if (clients.take_turns()) return role;
  const bool follow_workers = clients.has_workers && !clients.are_in_lock_step();
  for (int copy = 0; copy < clients.server_copies(); ++copy)
    role.copies.push_back(graphs_for(segment, follow_workers ? nullptr : &clients.members[copy]));
  return role;
}

bool can_dial(const Member& from, const Member& to) {
  // A loopback address means another machine's own to anyone who is not here too.
  return to.address.port != 0 && (from.address.is_loopback() || !to.address.is_loopback());
}

}  // namespace

Peer peer_of(const RunState& run, const std::string& from, const std::string& to, uint64_t link) {
  const Member& near = run.membership.members().at(from);
  const Member& far = run.membership.members().at(to);
  // A client dials the server where it can, so that the server does not hold a socket for each. Of two
  // clients, one is enough.
  const bool is_dialled_instead =
      run.is_client(to) && (!run.is_client(from) || to < from) && can_dial(far, near);
  const bool dials = can_dial(near, far) && !is_dialled_instead && !run.membership.is_relayed(from, to);
  return {.name = to,
          .key = far.key,
          .address = dials ? far.address.text() : "",
          .emulation = run.experiment().link_emulation(Party::device(from), Party::device(to)),
          .link = link};
}

std::vector<Peer> peers_of(const RunState& run, const std::string& from, const Names& devices,
                           uint64_t link) {
  std::vector<Peer> peers;
  for (const std::string& to : devices) {
    if (to != from) peers.push_back(peer_of(run, from, to, link));
  }
  return peers;
}

PlanMaker::PlanMaker(const RunState& run, const Deployment& deployment)
    : run_(run),
      segment_(run.placing->segment()),
      deployment_(deployment),
      start_step_(run.state.newest().step) {
  const OptimizerGroups& optimizers = segment_.phase->training.optimizers;
  checksums_ = run.state.checksums(start_names(deployment.stages, optimizers));
  for (const StageProgram& stage : deployment.stages) {
    if (!deployment.placement[stage.index].on_clients) continue;
    for (const std::string& name : start_names({&stage, 1}, optimizers)) {
      if (const Tensor* value = run.state.find(name)) client_state_[name] = *value;
    }
  }
}

const Tensor* PlanMaker::find(const std::string& name) const {
  if (const auto held = client_state_.find(name); held != client_state_.end()) return &held->second;
  // The other devices load before the first step, while the newest checkpoint is still the first.
  return run_.state.newest().step == start_step_ ? run_.state.find(name) : nullptr;
}

Plan PlanMaker::spare_plan(const std::string& device) const {
  const Training& training = segment_.phase->training;
  return {.seed = run_.experiment().seed,
          .optimizers = training.optimizers,
          .clip_norm = training.clip_norm,
          .resources = run_.profiler.resources(device),
          .codecs = run_.experiment().codecs,
          .start = {.step = start_step_, .lineage = run_.options.lineage}};
}

Plan PlanMaker::working_plan(const std::string& device, std::vector<Peer> peers) const {
  const Experiment& experiment = run_.experiment();
  const bool is_client = experiment.is_in_group(device);
  Plan plan = spare_plan(device);
  plan.peers = std::move(peers);
  add_stages(deployment_, device, is_client, plan);
  plan.correction = deployment_.copies_on(experiment, device).correction;
  if (segment_.phase->objective.privacy) plan.gradient_noise = experiment.dp->deviation();
  plan.sums_securely = experiment.clients && experiment.clients->sums_securely();
  plan.counted = counted_results(*segment_.phase);
  if (deployment_.change_rooms.contains(device)) plan.change_room = deployment_.change_rooms.at(device);
  if (is_client) {
    const Clients& clients = *experiment.clients;
    plan.role = ClientRole{.exchange = clients.exchange, .shares_means = clients.share_means};
    if (!clients.has_workers)
      drop_unused_graphs(segment_, clients.members[clients.seat_of(device).value()], plan);
  } else if (experiment.clients) {
    plan.role = server_role(*experiment.clients, segment_, deployment_);
  } else if (deployment_.versions.contains(device)) {
    plan.role = PipelineRole{.versions = deployment_.versions.at(device)};
  }

  for (const std::string& name : start_names(plan.stages, plan.optimizers)) {
    const auto checksum = checksums_.find(name);
    // An optimizer has no state before its first update.
    if (checksum == checksums_.end()) continue;
    plan.start.checksums.insert(*checksum);
    if (run_.state.is_kept(name)) plan.start.stored.push_back(name);
  }
  plan.reports_checksums = reports_checksums(experiment);
  plan.piece_bytes = run_.options.piece_bytes;
  plan.broken_upload = run_.state.broken_upload(device);
  plan.feeding = feeding_for(experiment, *segment_.phase, deployment_, device);
  if (plan.feeding && plan.feeding->draws_lots) say_whence_lots_come(run_, device, *plan.feeding);
  return plan;
}

Plan PlanMaker::client_plan(const std::string& client, uint64_t link) const {
  return working_plan(client, peers_of(run_, client, deployment_.devices(), link));
}

std::map<std::string, Plan> PlanMaker::first_plans(const Names& working, uint64_t link) const {
  std::map<std::string, Plan> plans;
  const Names servers = deployment_.devices();
  for (const std::string& device : working) {
    const bool links_to_all = !run_.is_client(device) || run_.experiment().clients->share_means;
    plans[device] = working_plan(device, peers_of(run_, device, links_to_all ? working : servers, link));
  }
  for (const auto& [device, member] : run_.membership.members()) {
    if (!plans.contains(device)) plans[device] = spare_plan(device);
  }
  std::vector<Offer> offers;
  for (const auto& [device, member] : run_.membership.members())
    offers.push_back({device, member.memory_bytes, member.disk_bytes});
  const Replication replication = choose_replicas(run_.experiment(), *segment_.phase, deployment_, offers);
  for (const std::string& device : replication.keepers)
    std::get<PipelineRole>(plans.at(device).role).keeps_copies = true;
  for (const auto& [device, holder] : replication.holders)
    std::get<PipelineRole>(plans.at(device).role).replica_to = holder;
  return plans;
}

}  // namespace baton
