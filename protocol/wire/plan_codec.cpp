// Plans, and the measurements that plans are made from.
#include <algorithm>
#include <cmath>

#include "baton/engine/graph/deal.h"
#include "baton/protocol/wire/wire.h"

namespace baton {
namespace {

using wire::read_names;
using wire::text;
using wire::write_each;
using wire::write_names;

void write_optimizer(wire::Optimizer::Builder out, const OptimizerGroups::Group& group) {
  const Optimizer& optimizer = group.optimizer;
  out.setPrefix(text(group.prefix));
  wire::write_names(out.initParameters(group.parameters.size()),
                    {group.parameters.begin(), group.parameters.end()});
  out.setKind(static_cast<uint8_t>(optimizer.kind));
  out.setWeightDecay(optimizer.weight_decay);
  out.setMomentum(optimizer.momentum);
  out.setDampening(optimizer.dampening);
  out.setNesterov(optimizer.nesterov);
  out.setBeta1(optimizer.beta1);
  out.setBeta2(optimizer.beta2);
  out.setEpsilon(optimizer.epsilon);
}

// The learning rate is not sent, because each Update has its own.
Optimizer read_optimizer(wire::Optimizer::Reader in) {
  return {.kind = wire::to_enum(in.getKind(), Optimizer::Kind::adamw),
          .weight_decay = in.getWeightDecay(),
          .momentum = in.getMomentum(),
          .dampening = in.getDampening(),
          .nesterov = in.getNesterov(),
          .beta1 = in.getBeta1(),
          .beta2 = in.getBeta2(),
          .epsilon = in.getEpsilon()};
}

OptimizerGroups read_optimizers(capnp::List<wire::Optimizer>::Reader in) {
  OptimizerGroups optimizers;
  optimizers.groups.clear();
  for (const auto group : in) {
    const Names parameters = wire::read_names(group.getParameters());
    optimizers.groups.push_back(
        {text(group.getPrefix()), read_optimizer(group), {parameters.begin(), parameters.end()}});
  }
  return optimizers;
}

void write_packing(wire::Packing::Builder out, const Packing& packing) {
  out.setKind(static_cast<uint8_t>(packing.kind));
  out.setAmount(packing.amount);
}

Packing read_packing(wire::Packing::Reader in) {
  const Packing packing{wire::to_enum(in.getKind(), Packing::Kind::int4), in.getAmount()};
  BATON_CHECK(packing.kind != Packing::Kind::top_k || (packing.amount > 0 && packing.amount <= 1));
  return packing;
}

void write_peers(capnp::List<wire::Peer>::Builder out, const std::vector<Peer>& peers) {
  write_each(out, peers, [](auto entry, const Peer& peer) { wire::write(entry, peer); });
}

std::vector<Peer> read_peers(capnp::List<wire::Peer>::Reader in) {
  std::vector<Peer> peers;
  for (const auto peer : in) peers.push_back(wire::read(peer));
  return peers;
}

/// Throws unless it is finite and at least `least`.
double checked(double value, double least = 0) {
  if (std::isfinite(value) && value >= least) return value;
  throw error(Code::protocol, "a message holds the figure {}, where the least is {}", value, least);
}

int64_t checked_bytes(int64_t bytes) {
  BATON_CHECK(bytes >= 0 && bytes < int64_t{1} << 56);
  return bytes;
}

void write_replicas(wire::Plan::Replicas::Builder out, const Replicas& replicas) {
  write_names(out.initDevices(replicas.devices.size()), replicas.devices);
  out.setSpeeds(wire::array(replicas.speeds));
}

std::vector<Replicas> read_replicas(capnp::List<wire::Plan::Replicas>::Reader in) {
  std::vector<Replicas> all;
  for (const auto stage : in) {
    const Replicas& replicas =
        all.emplace_back(Replicas{.devices = wire::read_device_names(stage.getDevices()),
                                  .speeds = wire::to_vector<int64_t>(stage.getSpeeds())});
    const auto is_speed = [](int64_t speed) { return speed > 0 && speed <= Deal::kTopSpeed; };
    BATON_CHECK(!replicas.devices.empty() && std::ranges::all_of(replicas.speeds, is_speed));
    BATON_CHECK(replicas.speeds.size() == (replicas.are_several() ? replicas.devices.size() : 0));
  }
  return all;
}

void write_resources(wire::Resources::Builder out, const Resources& resources) {
  out.setThreads(resources.threads);
  out.setMemoryBytes(resources.memory_bytes);
  out.setBackend(text(resources.backend));
}

Resources read_resources(wire::Resources::Reader in) {
  return {.threads = in.getThreads(), .memory_bytes = in.getMemoryBytes(), .backend = text(in.getBackend())};
}

void write_start(wire::StartState::Builder out, const StartState& start) {
  out.setStep(start.step);
  wire::write_checksums(out.initChecksums(start.checksums.size()), start.checksums);
  write_names(out.initStored(start.stored.size()), start.stored);
  out.setKeepingStages(wire::array(start.keeping_stages));
  out.setLineage(text(start.lineage));
}

StartState read_start(wire::StartState::Reader in) {
  return {.step = in.getStep(),
          .checksums = wire::read_checksums(in.getChecksums()),
          .stored = read_names(in.getStored()),
          .keeping_stages = wire::to_vector<int>(in.getKeepingStages()),
          .lineage = text(in.getLineage())};
}

void write_stage(wire::StageProgram::Builder out, const StageProgram& program) {
  out.setIndex(program.index);
  out.setInFlight(program.in_flight);
  write_each(out.initGraphs(program.graphs.size()), program.graphs,
             [](auto entry, const Graph& graph) { wire::write(entry, graph); });
  write_each(out.initNarrowWeights(program.narrow_weights.size()), program.narrow_weights,
             [](auto entry, const auto& weight) {
               entry.setName(wire::text(weight.first));
               entry.setDtype(static_cast<uint8_t>(weight.second));
             });
  out.setStreamsFrozen(program.streams_frozen);
  out.setUpdatesPerLayer(program.updates_per_layer);
  out.setReplica(program.replica);
  out.setWaitingBytes(program.waiting_bytes);
}

StageProgram read_stage(wire::StageProgram::Reader in) {
  StageProgram program{.index = in.getIndex(),
                       .in_flight = in.getInFlight(),
                       .streams_frozen = in.getStreamsFrozen(),
                       .updates_per_layer = in.getUpdatesPerLayer(),
                       .replica = in.getReplica(),
                       .waiting_bytes = checked_bytes(in.getWaitingBytes())};
  for (const auto weight : in.getNarrowWeights())
    program.narrow_weights[wire::text(weight.getName())] = wire::to_enum(weight.getDtype(), DType::q4);
  for (const auto graph : in.getGraphs()) program.graphs.push_back(wire::read(graph));
  return program;
}

void write_role(wire::Plan::Builder out, const PipelineRole& role) {
  auto pipeline = out.initPipeline();
  pipeline.setVersions(role.versions);
  pipeline.setKeepsCopies(role.keeps_copies);
  pipeline.setReplicaTo(text(role.replica_to));
}

void write_role(wire::Plan::Builder out, const ClientRole& role) {
  auto client = out.initClient();
  client.setSharesMeans(role.shares_means);
  if (role.exchange) write_packing(client.initExchange(), *role.exchange);
}

void write_role(wire::Plan::Builder out, const ServerRole& role) {
  auto server = out.initServer();
  server.setClientStages(wire::array(role.client_stages));
  auto copies = server.initCopies(role.copies.size());
  for (unsigned copy = 0; copy < copies.size(); ++copy) {
    auto graphs = copies.init(copy, role.copies[copy].size());
    for (unsigned i = 0; i < graphs.size(); ++i) graphs.set(i, role.copies[copy][i]);
  }
  if (role.exchange) write_packing(server.initExchange(), *role.exchange);
}

template <typename Reader>
std::optional<Packing> read_exchange(Reader in) {
  if (!in.hasExchange()) return std::nullopt;
  return read_packing(in.getExchange());
}

decltype(Plan::role) read_role(wire::Plan::Reader in) {
  switch (in.which()) {
    case wire::Plan::PIPELINE: {
      const auto pipeline = in.getPipeline();
      return PipelineRole{.versions = pipeline.getVersions(),
                          .keeps_copies = pipeline.getKeepsCopies(),
                          .replica_to = text(pipeline.getReplicaTo())};
    }
    case wire::Plan::CLIENT:
      return ClientRole{.exchange = read_exchange(in.getClient()),
                        .shares_means = in.getClient().getSharesMeans()};
    case wire::Plan::SERVER: {
      const auto server = in.getServer();
      ServerRole role{.client_stages = wire::to_vector<int>(server.getClientStages()),
                      .exchange = read_exchange(server)};
      for (const auto copy : server.getCopies()) role.copies.push_back(wire::to_vector<int>(copy));
      return role;
    }
  }
  throw error(Code::protocol, "a plan has an unknown role");
}

AnswerCounts read_counts(wire::Plan::Counted::Reader in) {
  const AnswerCounts counts{.classes = in.getClasses(),
                            .items_per_sample = in.getItemsPerSample(),
                            .listed_scores = in.getListedScores()};
  const auto is_few = [](int64_t count) { return count > 0 && count <= AnswerCounts::kMostClasses; };
  BATON_CHECK(is_few(counts.classes) && is_few(counts.items_per_sample));
  BATON_CHECK(counts.listed_scores == 0 ||
              counts.listed_scores == (counts.classes == 2 ? 1 : counts.classes));
  return counts;
}

/// The agent uses these numbers as indices without looking at them again.
void check_stage_numbers(const Plan& plan) {
  const int64_t stages = std::ssize(plan.replicas);
  const auto is_stage = [&](int index) { return index >= 0 && index < stages; };
  BATON_CHECK(std::ranges::all_of(plan.updating_stages, is_stage));
  BATON_CHECK(plan.versions() > 0 && plan.versions() <= std::max<int64_t>(1, stages));
  if (plan.feeding) BATON_CHECK(std::ranges::all_of(plan.feeding->routes, is_stage, &Route::stage));
  for (const StageProgram& program : plan.stages) {
    BATON_CHECK(is_stage(program.index) && program.in_flight > 0);
    BATON_CHECK(program.replica >= 0 && program.replica < std::ssize(plan.replicas[program.index].devices));
    for (const Graph& graph : program.graphs)
      BATON_CHECK(std::ranges::all_of(graph.outputs, is_stage, &Output::stage));
  }
}

}  // namespace

void wire::write(Plan::Builder out, const baton::Plan& plan) {
  out.setSeed(plan.seed);
  write_each(out.initOptimizers(plan.optimizers.groups.size()), plan.optimizers.groups, write_optimizer);
  out.setClipNorm(plan.clip_norm);
  write_resources(out.initResources(), plan.resources);
  write_each(out.initReplicas(plan.replicas.size()), plan.replicas, write_replicas);
  write_each(out.initStages(plan.stages.size()), plan.stages, write_stage);
  out.setUpdatingStages(array(plan.updating_stages));
  write_peers(out.initPeers(plan.peers.size()), plan.peers);
  write_packing(out.initActivations(), plan.codecs.activations);
  write_packing(out.initGradients(), plan.codecs.gradients);
  write_start(out.initStart(), plan.start);
  out.setBrokenUploadStep(plan.broken_upload.step);
  out.setBrokenUploadChecksums(array(plan.broken_upload.checksums));
  out.setPieceBytes(plan.piece_bytes);
  out.setReportsChecksums(plan.reports_checksums);
  out.setSumsSecurely(plan.sums_securely);
  out.setSendsChanges(plan.codecs.sends_changes);
  out.setChangeLinkBytes(plan.change_room.link_bytes);
  out.setChangeDeviceBytes(plan.change_room.device_bytes);
  out.setGradientNoise(plan.gradient_noise);
  out.setProximal(plan.correction.proximal);
  out.setHasVariates(plan.correction.has_variates);
  write_each(out.initCounted(plan.counted.size()), plan.counted, [](auto entry, const auto& counted) {
    entry.setName(text(counted.first));
    entry.setClasses(counted.second.classes);
    entry.setItemsPerSample(counted.second.items_per_sample);
    entry.setListedScores(counted.second.listed_scores);
  });
  if (plan.feeding) write(out.initFeeding(), *plan.feeding);
  std::visit([&](const auto& role) { write_role(out, role); }, plan.role);
}

Plan wire::read(Plan::Reader in) {
  baton::Plan plan{.seed = in.getSeed(),
                   .optimizers = read_optimizers(in.getOptimizers()),
                   .clip_norm = in.getClipNorm(),
                   .resources = read_resources(in.getResources()),
                   .replicas = read_replicas(in.getReplicas()),
                   .updating_stages = to_vector<int>(in.getUpdatingStages()),
                   .peers = read_peers(in.getPeers()),
                   .codecs = {.activations = read_packing(in.getActivations()),
                              .gradients = read_packing(in.getGradients()),
                              .sends_changes = in.getSendsChanges()},
                   .start = read_start(in.getStart()),
                   .broken_upload = {.step = in.getBrokenUploadStep(),
                                     .checksums = to_vector<uint64_t>(in.getBrokenUploadChecksums())},
                   .piece_bytes = in.getPieceBytes(),
                   .role = read_role(in)};
  for (const auto stage : in.getStages()) plan.stages.push_back(read_stage(stage));
  if (in.hasFeeding()) plan.feeding = read(in.getFeeding());
  check_stage_numbers(plan);
  BATON_CHECK(plan.piece_bytes > 0);
  plan.reports_checksums = in.getReportsChecksums();
  plan.sums_securely = in.getSumsSecurely();
  plan.change_room = {.link_bytes = checked_bytes(in.getChangeLinkBytes()),
                      .device_bytes = checked_bytes(in.getChangeDeviceBytes())};
  plan.gradient_noise = checked(in.getGradientNoise());
  plan.correction = {.proximal = checked(in.getProximal()), .has_variates = in.getHasVariates()};
  for (const auto counted : in.getCounted()) plan.counted[text(counted.getName())] = read_counts(counted);
  return plan;
}

void wire::write(Peer::Builder out, const baton::Peer& peer) {
  out.setName(text(peer.name));
  out.setKey(text(peer.key));
  out.setAddress(text(peer.address));
  write(out.initEmulation(), peer.emulation);
  out.setLink(peer.link);
}

Peer wire::read(Peer::Reader in) {
  BATON_CHECK(in.getName().size() > 0);
  return {.name = text(in.getName()),
          .key = text(in.getKey()),
          .address = text(in.getAddress()),
          .emulation = read(in.getEmulation()),
          .link = in.getLink()};
}

void wire::write(Emulation::Builder out, const baton::Emulation& emulation) {
  out.setSlowdown(emulation.slowdown);
  out.setBytesPerS(emulation.bytes_per_s);
  out.setLatencyMs(emulation.latency_ms);
}

Emulation wire::read(Emulation::Reader in) {
  return {.slowdown = checked(in.getSlowdown(), 1),
          .bytes_per_s = checked(in.getBytesPerS()),
          .latency_ms = checked(in.getLatencyMs())};
}

void wire::write(Probe::Builder out, const baton::Probe& probe) {
  write(out.initKernels(), probe.kernels);
  write_each(out.initOptimizers(probe.optimizers.groups.size()), probe.optimizers.groups, write_optimizer);
  write_resources(out.initResources(), probe.resources);
  write_peers(out.initPeers(probe.peers.size()), probe.peers);
}

Probe wire::read(Probe::Reader in) {
  return {.kernels = read(in.getKernels()),
          .optimizers = read_optimizers(in.getOptimizers()),
          .resources = read_resources(in.getResources()),
          .peers = read_peers(in.getPeers())};
}

void wire::write(Profile::Builder out, const baton::Profile& profile) {
  out.setBackend(text(profile.backend));
  out.setThreads(profile.threads);
  out.setSeconds(array(profile.seconds));
  out.setUpdateS(profile.update_s);
  out.setPace(profile.pace);
  write_names(out.initLacks(profile.lacks.size()), profile.lacks);
  out.setFreeBytes(profile.free_bytes);
  out.setCpuFreeBytes(profile.cpu_free_bytes);
}

Profile wire::read(Profile::Reader in) {
  return {.backend = text(in.getBackend()),
          .threads = in.getThreads(),
          .seconds = to_vector<double>(in.getSeconds()),
          .update_s = checked(in.getUpdateS()),
          .pace = checked(in.getPace(), 1e-6),
          .lacks = read_names(in.getLacks()),
          .free_bytes = in.getFreeBytes(),
          .cpu_free_bytes = in.getCpuFreeBytes()};
}

void wire::write(capnp::List<LinkSpeed>::Builder out, const LinkReport& report) {
  write_each(out, report.links, [](auto entry, const auto& link) {
    entry.setParty(text(link.first));
    entry.setBytesPerS(link.second.bytes_per_s);
    entry.setLatencyS(link.second.latency_s);
  });
}

LinkReport wire::read(capnp::List<LinkSpeed>::Reader in) {
  LinkReport report;
  for (const auto entry : in)
    report.links[read_party(entry.getParty())] = {checked(entry.getBytesPerS(), 1),
                                                  checked(entry.getLatencyS())};
  return report;
}

}  // namespace baton
