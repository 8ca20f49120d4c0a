// Plans and orders, and the measurements that plans are made from.
#include <algorithm>
#include <cmath>
#include "baton/protocol/wire.h"

namespace baton {
namespace {

using wire::read_names;
using wire::text;

void write_optimizer(wire::Optimizer::Builder out, const OptimizerGroups::Group& group) {
  const Optimizer& optimizer = group.optimizer;
  out.setPrefix(text(group.prefix));
  out.setKind(static_cast<uint8_t>(optimizer.kind));
  out.setWeightDecay(optimizer.weight_decay);
  out.setMomentum(optimizer.momentum);
  out.setDampening(optimizer.dampening);
  out.setNesterov(optimizer.nesterov);
  out.setBeta1(optimizer.beta1);
  out.setBeta2(optimizer.beta2);
  out.setEpsilon(optimizer.epsilon);
}

// The rate is not sent: each Order has its own.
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
  for (const auto group : in) optimizers.groups.push_back({text(group.getPrefix()), read_optimizer(group)});
  return optimizers;
}

void write_packing(wire::Packing::Builder out, const Packing& packing) {
  out.setKind(static_cast<uint8_t>(packing.kind));
  out.setAmount(packing.amount);
}

Packing read_packing(wire::Packing::Reader in) {
  const Packing packing{wire::to_enum(in.getKind(), Packing::Kind::threshold), in.getAmount()};
  BATON_CHECK(packing.kind != Packing::Kind::top_k || (packing.amount > 0 && packing.amount <= 1));
  return packing;
}

void write_peer(wire::Peer::Builder out, const Peer& peer) {
  out.setName(text(peer.name));
  out.setKey(text(peer.key));
  out.setAddress(text(peer.address));
  wire::write(out.initEmulation(), peer.emulation);
}

std::vector<Peer> read_peers(capnp::List<wire::Peer>::Reader in) {
  std::vector<Peer> peers;
  for (const auto peer : in)
    peers.push_back({text(peer.getName()), text(peer.getKey()), text(peer.getAddress()),
                     wire::read(peer.getEmulation())});
  return peers;
}

/// Throws unless it is finite and at least `least`.
double checked(double value, double least = 0) {
  if (std::isfinite(value) && value >= least) return value;
  throw error(Code::protocol, "a message holds the figure {}, where the least is {}", value, least);
}

Plan read_plan(wire::Plan::Reader in) {
  Plan plan{in.getSeed(),        read_optimizers(in.getOptimizers()),
            in.getClipNorm(),    in.getThreads(),
            in.getMemoryBytes(), text(in.getBackend())};
  plan.stage_devices = read_names(in.getStageDevices());
  plan.step = in.getStep();
  plan.client_stages = wire::to_vector<int>(in.getClientStages());
  for (const auto copy : in.getCopies()) plan.copies.push_back(wire::to_vector<int>(copy));
  if (in.hasExchange()) plan.exchange = read_packing(in.getExchange());
  plan.keeps_copies = in.getKeepsCopies();
  plan.replica_to = text(in.getReplicaTo());
  plan.lineage = text(in.getLineage());
  for (const auto entry : in.getState()) plan.state[text(entry.getName())] = entry.getValue();
  const auto is_stage = [&](int index) { return index >= 0 && index < std::ssize(plan.stage_devices); };
  plan.updating_stages = wire::to_vector<int>(in.getUpdatingStages());
  BATON_CHECK(std::ranges::all_of(plan.updating_stages, is_stage));
  plan.keeping_stages = wire::to_vector<int>(in.getKeepingStages());
  plan.stored = read_names(in.getStored());
  if (in.hasFeeding()) {
    for (const Route& route : plan.feeding.emplace(wire::read(in.getFeeding())).routes)
      BATON_CHECK(is_stage(route.stage));
  }
  for (const auto stage : in.getStages()) {
    StageProgram& program = plan.stages.emplace_back(StageProgram{stage.getIndex(), stage.getInFlight()});
    BATON_CHECK(is_stage(program.index) && program.in_flight > 0);
    for (const auto graph : stage.getGraphs()) {
      for (const Output& output : program.graphs.emplace_back(wire::read(graph)).outputs)
        BATON_CHECK(is_stage(output.stage));
    }
  }
  plan.peers = read_peers(in.getPeers());
  plan.versions = in.getVersions();
  BATON_CHECK(plan.versions > 0 && plan.versions <= std::max<int64_t>(1, std::ssize(plan.stage_devices)));
  plan.codecs = {read_packing(in.getActivations()), read_packing(in.getGradients())};
  return plan;
}

}  // namespace

Plan wire::read(Plan::Reader in) { return read_plan(in); }

void wire::write(Plan::Builder out, const baton::Plan& plan) {
  out.setSeed(plan.seed);
  write_each(out.initOptimizers(plan.optimizers.groups.size()), plan.optimizers.groups, write_optimizer);
  out.setUpdatingStages(array(plan.updating_stages));
  out.setKeepingStages(array(plan.keeping_stages));
  write_names(out.initStored(plan.stored.size()), plan.stored);
  if (plan.feeding) write(out.initFeeding(), *plan.feeding);
  out.setClipNorm(plan.clip_norm);
  out.setThreads(plan.threads);
  out.setMemoryBytes(plan.memory_bytes);
  out.setBackend(text(plan.backend));
  write_names(out.initStageDevices(plan.stage_devices.size()), plan.stage_devices);
  out.setStep(plan.step);
  out.setClientStages(array(plan.client_stages));
  auto copies = out.initCopies(plan.copies.size());
  for (unsigned copy = 0; copy < copies.size(); ++copy) {
    auto graphs = copies.init(copy, plan.copies[copy].size());
    for (unsigned i = 0; i < graphs.size(); ++i) graphs.set(i, plan.copies[copy][i]);
  }
  if (plan.exchange) write_packing(out.initExchange(), *plan.exchange);
  out.setKeepsCopies(plan.keeps_copies);
  out.setReplicaTo(text(plan.replica_to));
  out.setLineage(text(plan.lineage));
  write_each(out.initState(plan.state.size()), plan.state, [](auto entry, const auto& tensor) {
    entry.setName(text(tensor.first));
    entry.setValue(tensor.second);
  });
  write_each(out.initStages(plan.stages.size()), plan.stages,
             [](auto stage, const baton::StageProgram& program) {
               stage.setIndex(program.index);
               stage.setInFlight(program.in_flight);
               write_each(stage.initGraphs(program.graphs.size()), program.graphs,
                          [](auto graph_out, const baton::Graph& graph) { write(graph_out, graph); });
             });
  write_each(out.initPeers(plan.peers.size()), plan.peers, write_peer);
  out.setVersions(plan.versions);
  write_packing(out.initActivations(), plan.codecs.activations);
  write_packing(out.initGradients(), plan.codecs.gradients);
}

void wire::write(Order::Builder out, const baton::Order& order) {
  out.setSequence(order.sequence);
  out.setStep(order.step);
  out.setGraph(order.graph);
  out.setTrains(order.trains);
  out.setRates(array(order.rates));
  out.setSnapshot(order.snapshot);
  out.setSettledStep(order.settled_step);
  out.setRetainedStep(order.retained_step);
  out.setBatch(order.batch);
  out.setWeights(array(order.weights));
  out.setKind(static_cast<uint8_t>(order.kind));
  out.setAfter(order.after);
  out.setOldestOpen(order.oldest_open);
  write_names(out.initClients(order.clients.size()), order.clients);
  out.setCopy(order.copy);
  out.setFirstSample(order.first_sample);
  out.setLoads(order.loads);
  write_names(out.initUploads(order.uploads.size()), order.uploads);
  out.setShares(array(order.shares));
  out.setBehind(order.behind);
  out.setAggregates(order.aggregates);
  out.setProfiles(order.profiles);
  out.setTraces(order.traces);
  out.setSource(order.source);
}

Order wire::read(Order::Reader in) {
  return {in.getSequence(),
          in.getStep(),
          in.getGraph(),
          in.getTrains(),
          to_vector<double>(in.getRates()),
          in.getSnapshot(),
          in.getSettledStep(),
          in.getRetainedStep(),
          in.getBatch(),
          to_vector<double>(in.getWeights()),
          to_enum(in.getKind(), baton::Order::Kind::apply),
          in.getAfter(),
          in.getOldestOpen(),
          read_names(in.getClients()),
          in.getCopy(),
          in.getFirstSample(),
          in.getLoads(),
          read_names(in.getUploads()),
          to_vector<double>(in.getShares()),
          in.getBehind(),
          in.getAggregates(),
          in.getProfiles(),
          in.getTraces(),
          to_enum(in.getSource(), kValidation)};
}

void wire::write(Emulation::Builder out, const baton::Emulation& emulation) {
  out.setSlowdown(emulation.slowdown);
  out.setBytesPerS(emulation.bytes_per_s);
  out.setLatencyMs(emulation.latency_ms);
}

Emulation wire::read(Emulation::Reader in) {
  return {checked(in.getSlowdown(), 1), checked(in.getBytesPerS()), checked(in.getLatencyMs())};
}

void wire::write(Probe::Builder out, const baton::Probe& probe) {
  write(out.initKernels(), probe.kernels);
  write_each(out.initOptimizers(probe.optimizers.groups.size()), probe.optimizers.groups, write_optimizer);
  out.setThreads(probe.threads);
  out.setMemoryBytes(probe.memory_bytes);
  out.setBackend(text(probe.backend));
  write_each(out.initPeers(probe.peers.size()), probe.peers, write_peer);
}

Probe wire::read(Probe::Reader in) {
  return {read(in.getKernels()), read_optimizers(in.getOptimizers()),
          in.getThreads(),       in.getMemoryBytes(),
          text(in.getBackend()), read_peers(in.getPeers())};
}

void wire::write(Profile::Builder out, const baton::Profile& profile) {
  out.setBackend(text(profile.backend));
  out.setThreads(profile.threads);
  out.setSeconds(array(profile.seconds));
  out.setUpdateS(profile.update_s);
  out.setPace(profile.pace);
  write_names(out.initLacks(profile.lacks.size()), profile.lacks);
  out.setFreeBytes(profile.free_bytes);
}

Profile wire::read(Profile::Reader in) {
  return {text(in.getBackend()),
          in.getThreads(),
          to_vector<double>(in.getSeconds()),
          checked(in.getUpdateS()),
          checked(in.getPace(), 1e-6),
          read_names(in.getLacks()),
          in.getFreeBytes()};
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
    report.links[text(entry.getParty())] = {checked(entry.getBytesPerS(), 1), checked(entry.getLatencyS())};
  return report;
}

}  // namespace baton
