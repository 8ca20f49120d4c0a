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

void write_usage(wire::Usage::Builder out, const Usage& usage) {
  out.setSentBytes(usage.sent_bytes);
  out.setReceivedBytes(usage.received_bytes);
  out.setRelayedBytes(usage.relayed_bytes);
  out.setPeakRssBytes(usage.peak_rss_bytes);
}

Usage read_usage(wire::Usage::Reader in) {
  return {in.getSentBytes(), in.getReceivedBytes(), in.getRelayedBytes(), in.getPeakRssBytes()};
}

void write_optimizer(wire::Optimizer::Builder out, const Optimizer& optimizer) {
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

Plan read_plan(wire::Plan::Reader in) {
  Plan plan{in.getSeed(),        read_optimizer(in.getOptimizer()),
            in.getClipNorm(),    in.getThreads(),
            in.getMemoryBytes(), text(in.getBackend())};
  for (const auto device : in.getStageDevices()) plan.stage_devices.push_back(text(device));
  const auto is_stage = [&](int index) { return index >= 0 && index < std::ssize(plan.stage_devices); };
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
  }
  void operator()(const Welcome& welcome) {
    root.initWelcome().setHeartbeatTimeoutMs(welcome.heartbeat_timeout_ms);
  }
  void operator()(const Heartbeat& heartbeat) { write_usage(root.initHeartbeat(), heartbeat.usage); }
  void operator()(const Plan& plan) {
    auto out = root.initPlan();
    out.setSeed(plan.seed);
    write_optimizer(out.initOptimizer(), plan.optimizer);
    out.setClipNorm(plan.clip_norm);
    out.setThreads(plan.threads);
    out.setMemoryBytes(plan.memory_bytes);
    out.setBackend(text(plan.backend));
    auto devices = out.initStageDevices(plan.stage_devices.size());
    for (unsigned i = 0; i < devices.size(); ++i) devices.set(i, text(plan.stage_devices[i]));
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
    out.setRate(order.rate);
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
  void operator()(const Collect& /*unused*/) { root.setCollect(); }
  void operator()(const Collected& collected) { write_usage(root.initCollected(), collected.usage); }
  void operator()(const LinkLost& lost) { root.setLinkLost(text(lost.peer)); }
  void operator()(const Failure& failure) {
    auto out = root.initFailure();
    out.setCode(static_cast<uint8_t>(failure.code));
    out.setMessage(text(failure.message));
  }
  void operator()(const Stop& /*unused*/) { root.setStop(); }
};

Message read_message(wire::Envelope::Reader root, const Tensor& payload) {
  switch (root.which()) {
    case wire::Envelope::HELLO: {
      const auto in = root.getHello();
      const auto secret = in.getSecret().asChars();
      return Hello{text(in.getName()), {secret.begin(), secret.end()}, in.getPid(), in.getPort()};
    }
    case wire::Envelope::WELCOME:
      return Welcome{root.getWelcome().getHeartbeatTimeoutMs()};
    case wire::Envelope::HEARTBEAT:
      return Heartbeat{read_usage(root.getHeartbeat())};
    case wire::Envelope::PLAN:
      return read_plan(root.getPlan());
    case wire::Envelope::WEIGHT: {
      const auto in = root.getWeight();
      return Weight{text(in.getName()), read_payload(in.getType(), payload)};
    }
    case wire::Envelope::READY: {
      const auto in = root.getReady();
      return Ready{text(in.getBackend()), in.getThreads(), in.getPlannedBytes(), text(in.getProcessor())};
    }
    case wire::Envelope::ORDER: {
      const auto in = root.getOrder();
      return Order{in.getSequence(), in.getStep(), in.getGraph(), in.getTrains(), in.getRate()};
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
    case wire::Envelope::COLLECT:
      return Collect{};
    case wire::Envelope::COLLECTED:
      return Collected{read_usage(root.getCollected())};
    case wire::Envelope::LINK_LOST:
      return LinkLost{text(root.getLinkLost())};
    case wire::Envelope::FAILURE: {
      const auto in = root.getFailure();
      return Failure{wire::to_enum(in.getCode(), Code::internal), text(in.getMessage())};
    }
    case wire::Envelope::STOP:
      return Stop{};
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
