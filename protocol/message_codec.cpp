#include <algorithm>
#include "baton/protocol/codec.h"
#include "baton/protocol/wire.h"

namespace baton {
namespace {

using wire::text;
using wire::write_each;
using Numbers = std::map<std::string, double>;

void write_numbers(capnp::List<wire::NamedNumber>::Builder out, const Numbers& numbers) {
  write_each(out, numbers, [](auto entry, const auto& number) {
    entry.setName(text(number.first));
    entry.setValue(number.second);
  });
}

Numbers read_numbers(capnp::List<wire::NamedNumber>::Reader in) {
  Numbers numbers;
  for (const auto entry : in) numbers[text(entry.getName())] = entry.getValue();
  return numbers;
}

void write_names(capnp::List<capnp::Text>::Builder out, const Names& names) {
  for (unsigned i = 0; i < out.size(); ++i) out.set(i, text(names[i]));
}

Names read_names(capnp::List<capnp::Text>::Reader in) {
  Names names;
  for (const auto name : in) names.push_back(text(name));
  return names;
}

void write_usage(wire::Usage::Builder out, const Usage& usage) {
  out.setSentBytes(usage.sent_bytes);
  out.setReceivedBytes(usage.received_bytes);
  out.setRelayedBytes(usage.relayed_bytes);
  out.setPeakRssBytes(usage.peak_rss_bytes);
  out.setChunks(usage.chunks);
}

Usage read_usage(wire::Usage::Reader in) {
  return {in.getSentBytes(), in.getReceivedBytes(), in.getRelayedBytes(), in.getPeakRssBytes(),
          in.getChunks()};
}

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

Plan read_plan(wire::Plan::Reader in) {
  Plan plan{in.getSeed(),        read_optimizers(in.getOptimizers()),
            in.getClipNorm(),    in.getThreads(),
            in.getMemoryBytes(), text(in.getBackend())};
  plan.stage_devices = read_names(in.getStageDevices());
  plan.step = in.getStep();
  plan.first_sequence = in.getFirstSequence();
  plan.keeps_copies = in.getKeepsCopies();
  plan.replica_to = text(in.getReplicaTo());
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
  for (const auto peer : in.getPeers())
    plan.peers.push_back({text(peer.getName()), text(peer.getKey()), text(peer.getAddress())});
  return plan;
}

Tensor read_payload(wire::TensorType::Reader in, const Tensor& payload) {
  TensorType type = wire::read(in);
  if (type.bytes() != payload.bytes().size()) {
    throw error(Code::protocol, "a tensor of {} came with {} bytes", to_string(type), payload.bytes().size());
  }
  return payload.defined() ? payload.reinterpreted(std::move(type)) : Tensor(std::move(type));
}

struct Writer {
  wire::Envelope::Builder root;
  Tensor payload;

  void operator()(const Hello& hello) {
    auto out = root.initHello();
    out.setName(text(hello.name));
    out.setSecret(wire::blob(std::as_bytes(std::span(hello.secret))));
    out.setPid(hello.pid);
    out.setPort(hello.port);
    out.setSession(hello.session);
    out.setMemoryBytes(hello.memory_bytes);
  }
  void operator()(const Welcome& welcome) {
    auto out = root.initWelcome();
    out.setHeartbeatTimeoutMs(welcome.heartbeat_timeout_ms);
    out.setSession(welcome.session);
    out.setPatienceMs(welcome.patience_ms);
  }
  void operator()(const Heartbeat& heartbeat) {
    auto out = root.initHeartbeat();
    write_usage(out.initUsage(), heartbeat.usage);
    out.setWork(heartbeat.work);
    out.setBusy(heartbeat.busy);
    out.setLeaving(heartbeat.leaving);
  }
  void operator()(const Plan& plan) {
    auto out = root.initPlan();
    out.setSeed(plan.seed);
    write_each(out.initOptimizers(plan.optimizers.groups.size()), plan.optimizers.groups, write_optimizer);
    out.setUpdatingStages(wire::array(plan.updating_stages));
    out.setKeepingStages(wire::array(plan.keeping_stages));
    write_names(out.initStored(plan.stored.size()), plan.stored);
    if (plan.feeding) wire::write(out.initFeeding(), *plan.feeding);
    out.setClipNorm(plan.clip_norm);
    out.setThreads(plan.threads);
    out.setMemoryBytes(plan.memory_bytes);
    out.setBackend(text(plan.backend));
    write_names(out.initStageDevices(plan.stage_devices.size()), plan.stage_devices);
    out.setStep(plan.step);
    out.setFirstSequence(plan.first_sequence);
    out.setKeepsCopies(plan.keeps_copies);
    out.setReplicaTo(text(plan.replica_to));
    write_each(out.initState(plan.state.size()), plan.state, [](auto entry, const auto& tensor) {
      entry.setName(text(tensor.first));
      entry.setValue(tensor.second);
    });
    write_each(out.initStages(plan.stages.size()), plan.stages, [](auto stage, const StageProgram& program) {
      stage.setIndex(program.index);
      stage.setInFlight(program.in_flight);
      write_each(stage.initGraphs(program.graphs.size()), program.graphs,
                 [](auto graph_out, const Graph& graph) { wire::write(graph_out, graph); });
    });
    write_each(out.initPeers(plan.peers.size()), plan.peers, [](auto peer_out, const Peer& peer) {
      peer_out.setName(text(peer.name));
      peer_out.setKey(text(peer.key));
      peer_out.setAddress(text(peer.address));
    });
  }
  void operator()(const Weight& weight) {
    auto out = root.initWeight();
    out.setName(text(weight.name));
    wire::write(out.initType(), weight.value.type());
    out.setStep(weight.step);
    out.setReplica(weight.replica);
    payload = weight.value;
  }
  void operator()(const Ready& ready) {
    auto out = root.initReady();
    out.setBackend(text(ready.backend));
    out.setThreads(ready.threads);
    out.setPlannedBytes(ready.planned_bytes);
    out.setProcessor(text(ready.processor));
  }
  void operator()(const Order& order) {
    auto out = root.initOrder();
    out.setSequence(order.sequence);
    out.setStep(order.step);
    out.setGraph(order.graph);
    out.setTrains(order.trains);
    out.setRates(wire::array(order.rates));
    out.setSnapshot(order.snapshot);
    out.setSettledStep(order.settled_step);
    out.setRetainedStep(order.retained_step);
    out.setBatch(order.batch);
    out.setWeights(wire::array(order.weights));
  }
  void operator()(const TensorValue& tensor) {
    auto out = root.initTensor();
    out.setSequence(tensor.sequence);
    out.setStage(tensor.stage);
    out.setMicroBatch(tensor.micro_batch);
    out.setName(text(tensor.name));
    wire::write(out.initType(), tensor.value.type());
    payload = tensor.value;
  }
  void operator()(const Norms& norms) {
    auto out = root.initNorms();
    out.setSequence(norms.sequence);
    out.setStage(norms.stage);
    write_numbers(out.initSquared(norms.squared.size()), norms.squared);
  }
  void operator()(const OrderDone& done) {
    auto out = root.initOrderDone();
    out.setSequence(done.sequence);
    write_numbers(out.initMetrics(done.metrics.size()), done.metrics);
    out.setGradientNorm(done.gradient_norm);
  }
  void operator()(const Need& need) { write_names(root.initNeed(need.names.size()), need.names); }
  void operator()(const Snapshot& snapshot) {
    auto out = root.initSnapshot();
    out.setStep(snapshot.step);
    out.setTensors(snapshot.tensors);
    write_usage(out.initUsage(), snapshot.usage);
  }
  void operator()(const LinkLost& lost) { root.setLinkLost(text(lost.peer)); }
  void operator()(const Failure& failure) {
    auto out = root.initFailure();
    out.setCode(static_cast<uint8_t>(failure.code));
    out.setMessage(text(failure.message));
  }
  void operator()(const Stop& stop) { root.setStop(text(stop.why)); }
  void operator()(const Reconnect& /*unused*/) { root.setReconnect(); }
  void operator()(const Describe& request) { wire::write(root.initDescribe(), request); }
  void operator()(const Description& description) {
    wire::write(root.initDescription(description.sources.size()), description);
  }
};

Message read_message(wire::Envelope::Reader root, const Tensor& payload) {
  switch (root.which()) {
    case wire::Envelope::HELLO: {
      const auto in = root.getHello();
      const auto secret = in.getSecret().asChars();
      return Hello{text(in.getName()), {secret.begin(), secret.end()},
                   in.getPid(),        in.getPort(),
                   in.getSession(),    in.getMemoryBytes()};
    }
    case wire::Envelope::WELCOME: {
      const auto in = root.getWelcome();
      return Welcome{in.getHeartbeatTimeoutMs(), in.getSession(), in.getPatienceMs()};
    }
    case wire::Envelope::HEARTBEAT: {
      const auto in = root.getHeartbeat();
      return Heartbeat{read_usage(in.getUsage()), in.getWork(), in.getBusy(), in.getLeaving()};
    }
    case wire::Envelope::PLAN:
      return read_plan(root.getPlan());
    case wire::Envelope::WEIGHT: {
      const auto in = root.getWeight();
      return Weight{text(in.getName()), read_payload(in.getType(), payload), in.getStep(), in.getReplica()};
    }
    case wire::Envelope::READY: {
      const auto in = root.getReady();
      return Ready{text(in.getBackend()), in.getThreads(), in.getPlannedBytes(), text(in.getProcessor())};
    }
    case wire::Envelope::ORDER: {
      const auto in = root.getOrder();
      return Order{in.getSequence(),
                   in.getStep(),
                   in.getGraph(),
                   in.getTrains(),
                   wire::to_vector<double>(in.getRates()),
                   in.getSnapshot(),
                   in.getSettledStep(),
                   in.getRetainedStep(),
                   in.getBatch(),
                   wire::to_vector<double>(in.getWeights())};
    }
    case wire::Envelope::TENSOR: {
      const auto in = root.getTensor();
      return TensorValue{in.getSequence(), in.getStage(), in.getMicroBatch(), text(in.getName()),
                         read_payload(in.getType(), payload)};
    }
    case wire::Envelope::NORMS: {
      const auto in = root.getNorms();
      return Norms{in.getSequence(), in.getStage(), read_numbers(in.getSquared())};
    }
    case wire::Envelope::ORDER_DONE: {
      const auto in = root.getOrderDone();
      return OrderDone{in.getSequence(), read_numbers(in.getMetrics()), in.getGradientNorm()};
    }
    case wire::Envelope::NEED:
      return Need{read_names(root.getNeed())};
    case wire::Envelope::SNAPSHOT: {
      const auto in = root.getSnapshot();
      return Snapshot{in.getStep(), in.getTensors(), read_usage(in.getUsage())};
    }
    case wire::Envelope::DESCRIBE:
      return wire::read(root.getDescribe());
    case wire::Envelope::DESCRIPTION:
      return wire::read(root.getDescription());
    case wire::Envelope::RECONNECT:
      return Reconnect{};
    case wire::Envelope::LINK_LOST:
      return LinkLost{text(root.getLinkLost())};
    case wire::Envelope::FAILURE: {
      const auto in = root.getFailure();
      return Failure{wire::to_enum(in.getCode(), Code::internal), text(in.getMessage())};
    }
    case wire::Envelope::STOP:
      return Stop{text(root.getStop())};
  }
  throw error(Code::protocol, "a message is of an unknown kind");
}

}  // namespace

Packet encode_message(const Envelope& envelope) {
  constexpr unsigned kFirstWords = 64;
  capnp::MallocMessageBuilder builder(kFirstWords);
  Writer writer{builder.initRoot<wire::Envelope>()};
  writer.root.setRun(envelope.run);
  writer.root.setGeneration(envelope.generation);
  std::visit(writer, envelope.message);
  return {wire::flatten(builder), writer.payload};
}

Envelope decode_message(const Packet& packet) {
  return wire::with_root<wire::Envelope>(packet.header, [&](wire::Envelope::Reader root) {
    return Envelope{root.getRun(), root.getGeneration(), read_message(root, packet.payload)};
  });
}

}  // namespace baton
