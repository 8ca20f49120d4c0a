// The envelope, and the small messages. Plans, orders, graphs and data have files of their own.
#include "baton/protocol/wire/codec.h"
#include "baton/protocol/wire/wire.h"

namespace baton {
namespace {

using wire::read_names;
using wire::read_party;
using wire::text;
using wire::write_each;
using wire::write_names;
using Numbers = std::map<std::string, double>;

/// By name or by party.
template <typename Key>
void write_numbers(capnp::List<wire::NamedNumber>::Builder out, const std::map<Key, double>& numbers) {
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

void write_crossings(capnp::List<wire::Crossing>::Builder out, const Crossings& crossings) {
  write_each(out, crossings, [](auto entry, const auto& crossing) {
    entry.setTo(text(crossing.first.first));
    entry.setName(text(crossing.first.second));
    entry.setTensors(crossing.second.tensors);
    entry.setBytes(crossing.second.bytes);
  });
}

Crossings read_crossings(capnp::List<wire::Crossing>::Reader in) {
  Crossings crossings;
  for (const auto entry : in)
    crossings[{read_party(entry.getTo()), text(entry.getName())}] = {entry.getTensors(), entry.getBytes()};
  return crossings;
}

void write_standing(wire::Standing::Builder out, const Standing& standing) {
  out.setLayers(wire::text(standing.layers));
  out.setStep(standing.step);
  out.setSteps(standing.steps);
  out.setHasLoss(standing.loss.has_value());
  out.setLoss(standing.loss.value_or(0));
}

Standing read_standing(wire::Standing::Reader in) {
  return {.layers = wire::text(in.getLayers()),
          .step = in.getStep(),
          .steps = in.getSteps(),
          .loss = in.getHasLoss() ? std::optional(in.getLoss()) : std::nullopt};
}

void write_usage(wire::Usage::Builder out, const Usage& usage) {
  out.setSentBytes(usage.sent_bytes);
  out.setReceivedBytes(usage.received_bytes);
  out.setRelayedBytes(usage.relayed_bytes);
  out.setPeakRssBytes(usage.peak_rss_bytes);
  out.setChunks(usage.chunks);
  out.setRssBytes(usage.rss_bytes);
  out.setComputingS(usage.computing_s);
  out.setSendingS(usage.sending_s);
  write_numbers(out.initSensors(usage.sensors.size()), usage.sensors);
  write_numbers(out.initRoundTripsS(usage.round_trips_s.size()), usage.round_trips_s);
}

Usage read_usage(wire::Usage::Reader in) {
  Usage usage{.sent_bytes = in.getSentBytes(),
              .received_bytes = in.getReceivedBytes(),
              .relayed_bytes = in.getRelayedBytes(),
              .peak_rss_bytes = in.getPeakRssBytes(),
              .chunks = in.getChunks(),
              .rss_bytes = in.getRssBytes(),
              .computing_s = in.getComputingS(),
              .sending_s = in.getSendingS(),
              .sensors = read_numbers(in.getSensors())};
  for (const auto entry : in.getRoundTripsS())
    usage.round_trips_s[read_party(entry.getName())] = entry.getValue();
  return usage;
}

std::vector<Span> read_spans(capnp::List<wire::Span>::Reader in) {
  std::vector<Span> spans;
  for (const auto span : in)
    spans.push_back({.name = text(span.getName()),
                     .stage = span.getStage(),
                     .micro_batch = span.getMicroBatch(),
                     .start_s = span.getStartS(),
                     .seconds = span.getSeconds()});
  return spans;
}

Tensor read_payload(wire::TensorType::Reader in, const Tensor& payload, DType last = DType::boolean) {
  TensorType type = wire::read(in, last);
  if (const size_t bytes = payload.defined() ? payload.type().bytes() : 0; type.bytes() != bytes)
    throw error(Code::protocol, "a tensor of {} came with {} bytes", to_string(type), bytes);
  return payload.defined() ? payload.reinterpreted(std::move(type)) : Tensor(std::move(type));
}

void write_link_name(wire::LinkName::Builder out, const std::string& peer, uint64_t link) {
  out.setPeer(text(peer));
  out.setLink(link);
}

MeasureLinks read_measure_links(capnp::List<capnp::Text>::Reader in) {
  MeasureLinks request;
  for (const auto party : in) request.parties.push_back(read_party(party));
  return request;
}

Hello read_hello(wire::Hello::Reader in) {
  const auto secret = in.getSecret().asChars();
  return {.name = text(in.getName()),
          .secret = {secret.begin(), secret.end()},
          .pid = in.getPid(),
          .port = in.getPort(),
          .session = in.getSession(),
          .memory_bytes = in.getMemoryBytes(),
          .disk_bytes = in.getDiskBytes()};
}

std::optional<NonFinite> read_non_finite(wire::OrderDone::Reader done) {
  if (!done.hasNonFinite()) return std::nullopt;
  const auto in = done.getNonFinite();
  return NonFinite{.tensor = text(in.getTensor()),
                   .position = in.getPosition(),
                   .primitive = text(in.getPrimitive()),
                   .is_backward = in.getIsBackward()};
}

void write_non_finite(wire::NonFinite::Builder out, const NonFinite& cause) {
  out.setTensor(text(cause.tensor));
  out.setPosition(cause.position);
  out.setPrimitive(text(cause.primitive));
  out.setIsBackward(cause.is_backward);
}

OrderDone read_order_done(wire::OrderDone::Reader in) {
  return {.sequence = in.getSequence(),
          .metrics = read_numbers(in.getMetrics()),
          .gradient_norm = in.getGradientNorm(),
          .results = in.getResults(),
          .crossings = read_crossings(in.getCrossings()),
          .busy_s = in.getBusyS(),
          .seconds = read_numbers(in.getSeconds()),
          .spans = read_spans(in.getSpans()),
          .non_finite = read_non_finite(in),
          .operations = read_numbers(in.getOperations()),
          .bytes = read_numbers(in.getBytes()),
          .checksums = read_numbers(in.getChecksums())};
}

/// Writes any message into an envelope. A tensor's elements are left in `payload`.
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
    out.setDiskBytes(hello.disk_bytes);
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
    out.setAwaitsOwner(heartbeat.awaits_owner);
    if (heartbeat.standing) write_standing(out.initStanding(), *heartbeat.standing);
  }
  void operator()(const Plan& plan) { wire::write(root.initPlan(), plan); }
  void operator()(const Order& order) { wire::write(root.initOrder(), order); }
  void operator()(const Abandon& abandon) { root.setAbandon(wire::array(abandon.sequences)); }
  void operator()(const Emulation& emulation) { wire::write(root.initEmulation(), emulation); }
  void operator()(const Probe& probe) { wire::write(root.initProbe(), probe); }
  void operator()(const Profile& profile) { wire::write(root.initProfile(), profile); }
  void operator()(const MeasureLinks& request) {
    auto out = root.initMeasureLinks(request.parties.size());
    for (unsigned i = 0; i < out.size(); ++i) out.set(i, text(request.parties[i]));
  }
  void operator()(const LinkReport& report) { wire::write(root.initLinkReport(report.links.size()), report); }
  void operator()(const Ping& ping) {
    root.setPing(ping.number);
    payload = ping.payload;
  }
  void operator()(const Pong& pong) {
    auto out = root.initPong();
    out.setNumber(pong.number);
    out.setTimeMs(pong.time_ms);
  }
  void operator()(const Weight& weight) {
    auto out = root.initWeight();
    out.setName(text(weight.name));
    wire::write(out.initType(), weight.value.type());
    out.setStep(weight.step);
    out.setReplica(weight.replica);
    if (weight.place) {
      auto place = out.initPlace();
      wire::write(place.initWhole(), weight.place->whole);
      place.setOffset(weight.place->offset);
    }
    out.setChecksum(weight.checksum);
    out.setIsHeld(weight.is_held);
    payload = weight.value;
  }
  void operator()(const Ready& ready) {
    auto out = root.initReady();
    out.setBackend(text(ready.backend));
    out.setThreads(ready.threads);
    out.setPlannedBytes(ready.planned_bytes);
    out.setPlannedPeakBytes(ready.planned_peak_bytes);
    out.setProcessor(text(ready.processor));
    out.setArithmetic(text(ready.arithmetic));
  }
  void operator()(const TensorValue& tensor) {
    auto out = root.initTensor();
    out.setSequence(tensor.sequence);
    out.setStage(tensor.stage);
    out.setMicroBatch(tensor.micro_batch);
    out.setName(text(tensor.name));
    wire::write(out.initType(), tensor.value.type());
    out.setIsState(tensor.is_state);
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
    out.setResults(done.results);
    out.setBusyS(done.busy_s);
    if (done.non_finite) write_non_finite(out.initNonFinite(), *done.non_finite);
    write_numbers(out.initSeconds(done.seconds.size()), done.seconds);
    write_numbers(out.initOperations(done.operations.size()), done.operations);
    write_numbers(out.initBytes(done.bytes.size()), done.bytes);
    write_numbers(out.initChecksums(done.checksums.size()), done.checksums);
    write_each(out.initSpans(done.spans.size()), done.spans, [](auto entry, const Span& span) {
      entry.setName(text(span.name));
      entry.setStage(span.stage);
      entry.setMicroBatch(span.micro_batch);
      entry.setStartS(span.start_s);
      entry.setSeconds(span.seconds);
    });
    write_crossings(out.initCrossings(done.crossings.size()), done.crossings);
  }
  void operator()(const Need& need) {
    auto out = root.initNeed();
    write_names(out.initNames(need.names.size()), need.names);
    wire::write_each(out.initHeld(need.held_bytes.size()), need.held_bytes, [](auto entry, const auto& held) {
      entry.setName(text(held.first));
      entry.setBytes(held.second);
    });
  }
  void operator()(const Snapshot& snapshot) {
    auto out = root.initSnapshot();
    out.setStep(snapshot.step);
    out.setTensors(snapshot.tensors);
    write_usage(out.initUsage(), snapshot.usage);
    write_crossings(out.initCrossings(snapshot.crossings.size()), snapshot.crossings);
  }
  void operator()(const AddPeer& add) { wire::write(root.initAddPeer(), add.peer); }
  void operator()(const PeerAdded& added) { write_link_name(root.initPeerAdded(), added.peer, added.link); }
  void operator()(const LinkLost& lost) { write_link_name(root.initLinkLost(), lost.peer, lost.link); }
  void operator()(const Failure& failure) {
    auto out = root.initFailure();
    out.setCode(static_cast<uint8_t>(failure.code));
    out.setMessage(text(failure.message));
    out.setIsFinal(failure.is_final);
  }
  void operator()(const SiteFile& file) {
    auto out = root.initSiteFile();
    out.setName(text(file.name));
    wire::write(out.initType(), file.content.type());
    out.setFiles(file.files);
    out.setLineage(text(file.lineage));
    out.setKeptStep(file.kept.step);
    out.setKeptPrefix(text(file.kept.prefix));
    wire::write_checksums(out.initKeptChecksums(file.kept.checksums.size()), file.kept.checksums);
    if (file.data) {
      wire::write(out.initDataRequest(), file.data->request);
      out.setDataChecksum(file.data->checksum);
    }
    payload = file.content;
  }
  void operator()(const ModelKept& /*unused*/) { root.setModelKept(); }
  void operator()(const Stop& stop) { root.setStop(text(stop.why)); }
  void operator()(const Reconnect& /*unused*/) { root.setReconnect(); }
  void operator()(const Describe& request) { wire::write(root.initDescribe(), request); }
  void operator()(const Description& description) {
    wire::write(root.initDescription(description.sources.size()), description);
  }
};

Weight read_weight(wire::Weight::Reader in, const Tensor& payload) {
  Weight weight{.name = text(in.getName()),
                .value = read_payload(in.getType(), payload, DType::q4),
                .step = in.getStep(),
                .replica = in.getReplica(),
                .checksum = in.getChecksum(),
                .is_held = in.getIsHeld()};
  if (!in.hasPlace()) return weight;
  weight.place = {.whole = wire::read(in.getPlace().getWhole(), DType::q4),
                  .offset = in.getPlace().getOffset()};
  // bytes() throws for a shape that no tensor can have.
  if (static_cast<size_t>(weight.place->offset) >= weight.place->whole.bytes())
    throw error(Code::protocol, "a piece lies outside its tensor");
  return weight;
}

Need read_need(wire::Need::Reader in) {
  Need need{.names = read_names(in.getNames())};
  for (const auto held : in.getHeld()) need.held_bytes[text(held.getName())] = held.getBytes();
  return need;
}

SiteFile read_site_file(wire::SiteFile::Reader in, const Tensor& payload) {
  SiteFile file{
      .name = text(in.getName()),
      .content = read_payload(in.getType(), payload),
      .files = in.getFiles(),
      .lineage = text(in.getLineage()),
      .kept = {in.getKeptStep(), text(in.getKeptPrefix()), wire::read_checksums(in.getKeptChecksums())}};
  if (in.hasDataRequest()) file.data = {wire::read(in.getDataRequest()), in.getDataChecksum()};
  return file;
}

Message read_message(wire::Envelope::Reader root, const Tensor& payload) {
  switch (root.which()) {
    case wire::Envelope::HELLO:
      return read_hello(root.getHello());
    case wire::Envelope::WELCOME: {
      const auto in = root.getWelcome();
      return Welcome{.heartbeat_timeout_ms = in.getHeartbeatTimeoutMs(),
                     .session = in.getSession(),
                     .patience_ms = in.getPatienceMs()};
    }
    case wire::Envelope::HEARTBEAT: {
      const auto in = root.getHeartbeat();
      return Heartbeat{
          .usage = read_usage(in.getUsage()),
          .work = in.getWork(),
          .busy = in.getBusy(),
          .leaving = in.getLeaving(),
          .awaits_owner = in.getAwaitsOwner(),
          .standing = in.hasStanding() ? std::optional(read_standing(in.getStanding())) : std::nullopt};
    }
    case wire::Envelope::PLAN:
      return wire::read(root.getPlan());
    case wire::Envelope::ORDER:
      return wire::read(root.getOrder());
    case wire::Envelope::EMULATION:
      return wire::read(root.getEmulation());
    case wire::Envelope::PROBE:
      return wire::read(root.getProbe());
    case wire::Envelope::PROFILE:
      return wire::read(root.getProfile());
    case wire::Envelope::MEASURE_LINKS:
      return read_measure_links(root.getMeasureLinks());
    case wire::Envelope::LINK_REPORT:
      return wire::read(root.getLinkReport());
    case wire::Envelope::PING:
      return Ping{root.getPing(), payload};
    case wire::Envelope::PONG:
      return Pong{root.getPong().getNumber(), root.getPong().getTimeMs()};
    case wire::Envelope::ABANDON:
      return Abandon{wire::to_vector<int64_t>(root.getAbandon())};
    case wire::Envelope::WEIGHT:
      return read_weight(root.getWeight(), payload);
    case wire::Envelope::READY: {
      const auto in = root.getReady();
      return Ready{.backend = text(in.getBackend()),
                   .threads = in.getThreads(),
                   .planned_bytes = in.getPlannedBytes(),
                   .processor = text(in.getProcessor()),
                   .planned_peak_bytes = in.getPlannedPeakBytes(),
                   .arithmetic = text(in.getArithmetic())};
    }
    case wire::Envelope::TENSOR: {
      const auto in = root.getTensor();
      return TensorValue{.sequence = in.getSequence(),
                         .stage = in.getStage(),
                         .micro_batch = in.getMicroBatch(),
                         .name = text(in.getName()),
                         .value = read_payload(in.getType(), payload),
                         .is_state = in.getIsState()};
    }
    case wire::Envelope::NORMS: {
      const auto in = root.getNorms();
      return Norms{in.getSequence(), in.getStage(), read_numbers(in.getSquared())};
    }
    case wire::Envelope::ORDER_DONE:
      return read_order_done(root.getOrderDone());
    case wire::Envelope::NEED:
      return read_need(root.getNeed());
    case wire::Envelope::SNAPSHOT: {
      const auto in = root.getSnapshot();
      return Snapshot{.step = in.getStep(),
                      .tensors = in.getTensors(),
                      .usage = read_usage(in.getUsage()),
                      .crossings = read_crossings(in.getCrossings())};
    }
    case wire::Envelope::DESCRIBE:
      return wire::read(root.getDescribe());
    case wire::Envelope::DESCRIPTION:
      return wire::read(root.getDescription());
    case wire::Envelope::RECONNECT:
      return Reconnect{};
    case wire::Envelope::LINK_LOST:
      return LinkLost{text(root.getLinkLost().getPeer()), root.getLinkLost().getLink()};
    case wire::Envelope::ADD_PEER:
      return AddPeer{wire::read(root.getAddPeer())};
    case wire::Envelope::PEER_ADDED:
      return PeerAdded{text(root.getPeerAdded().getPeer()), root.getPeerAdded().getLink()};
    case wire::Envelope::FAILURE: {
      const auto in = root.getFailure();
      return Failure{wire::to_enum(in.getCode(), Code::internal), text(in.getMessage()), in.getIsFinal()};
    }
    case wire::Envelope::SITE_FILE:
      return read_site_file(root.getSiteFile(), payload);
    case wire::Envelope::MODEL_KEPT:
      return ModelKept{};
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
  writer.root.setSession(envelope.session);
  std::visit(writer, envelope.message);
  return {wire::flatten(builder), writer.payload};
}

PayloadKind payload_kind(std::string_view header) {
  return wire::with_root<wire::Envelope>(header, [](wire::Envelope::Reader root) {
    if (root.isWeight()) return root.getWeight().getReplica() ? PayloadKind::replica : PayloadKind::state;
    const bool is_state = root.isSiteFile() || (root.isTensor() && root.getTensor().getIsState());
    return is_state ? PayloadKind::state : PayloadKind::passing;
  });
}

Envelope decode_message(const Packet& packet) {
  return wire::with_root<wire::Envelope>(packet.header, [&](wire::Envelope::Reader root) {
    return Envelope{.run = root.getRun(),
                    .generation = root.getGeneration(),
                    .message = read_message(root, packet.payload),
                    .session = root.getSession()};
  });
}

}  // namespace baton
