// Orders: a header, and one kind of work.
#include "baton/protocol/wire/wire.h"

namespace baton {
namespace {

void write_update(wire::Update::Builder out, const Update& update) {
  out.setRates(wire::array(update.rates));
  out.setAggregates(update.aggregates);
}

Update read_update(wire::Update::Reader in) {
  return {.rates = wire::to_vector<double>(in.getRates()), .aggregates = in.getAggregates()};
}

void write_work(wire::Order::Builder order, const RunBatch& batch) {
  auto out = order.initRunBatch();
  out.setGraph(batch.graph);
  out.setSource(batch.source);
  out.setNumber(batch.number);
  out.setFirstSample(batch.first_sample);
  out.setWeights(wire::array(batch.weights));
  out.setShare(batch.share);
  out.setIsLast(batch.is_last);
  out.setSamples(wire::array(batch.samples));
  out.setDraw(batch.draw);
  if (batch.update) write_update(out.initUpdate(), *batch.update);
}

void write_work(wire::Order::Builder order, const LoadState& load) {
  auto out = order.initLoadState();
  out.setTensors(load.tensors);
  wire::write_names(out.initCleared(load.cleared.size()), load.cleared);
}

void write_work(wire::Order::Builder order, const UploadState& upload) {
  wire::write_names(order.initUploadState(upload.names.size()), upload.names);
}

void write_work(wire::Order::Builder order, const ApplyMean& mean) {
  auto out = order.initApplyMean();
  write_update(out.initUpdate(), mean.update);
  out.setShares(wire::array(mean.shares));
  out.setFactor(mean.factor);
  out.setTensors(mean.tensors);
}

void write_work(wire::Order::Builder order, const KeepState& keep) {
  wire::write_names(order.initKeepState(keep.names.size()), keep.names);
}

void write_work(wire::Order::Builder order, const SumStep& step) { wire::write(order.initSumStep(), step); }

void write_work(wire::Order::Builder order, const UploadMean& mean) {
  order.setUploadMean(wire::array(mean.shares));
}

void write_work(wire::Order::Builder order, const ShareMean& share) {
  auto out = order.initShareMean();
  out.setCounts(wire::array(share.counts));
  out.setSamples(wire::array(share.samples));
  out.setFactor(share.factor);
}

SumParts read_parts(capnp::List<wire::SumStep::Part>::Reader in) {
  SumParts parts;
  for (const auto part : in) parts[part.getClient()] = wire::bytes_in(part.getBytes());
  return parts;
}

RunBatch read_batch(wire::RunBatch::Reader in) {
  RunBatch batch{.graph = in.getGraph(),
                 .source = wire::to_enum(in.getSource(), kValidation),
                 .number = in.getNumber(),
                 .first_sample = in.getFirstSample(),
                 .weights = wire::to_vector<double>(in.getWeights()),
                 .share = in.getShare(),
                 .is_last = in.getIsLast(),
                 .samples = wire::to_vector<int64_t>(in.getSamples()),
                 .draw = in.getDraw()};
  if (in.hasUpdate()) batch.update = read_update(in.getUpdate());
  return batch;
}

decltype(Order::work) read_work(wire::Order::Reader in) {
  switch (in.which()) {
    case wire::Order::RUN_BATCH:
      return read_batch(in.getRunBatch());
    case wire::Order::LOAD_STATE:
      return LoadState{.tensors = in.getLoadState().getTensors(),
                       .cleared = wire::read_names(in.getLoadState().getCleared())};
    case wire::Order::UPLOAD_STATE:
      return UploadState{.names = wire::read_names(in.getUploadState())};
    case wire::Order::KEEP_STATE:
      return KeepState{wire::read_names(in.getKeepState())};
    case wire::Order::SUM_STEP:
      return wire::read(in.getSumStep());
    case wire::Order::UPLOAD_MEAN:
      return UploadMean{wire::to_vector<double>(in.getUploadMean())};
    case wire::Order::SHARE_MEAN:
      return ShareMean{.counts = wire::to_vector<double>(in.getShareMean().getCounts()),
                       .samples = wire::to_vector<double>(in.getShareMean().getSamples()),
                       .factor = in.getShareMean().getFactor()};
    case wire::Order::APPLY_MEAN: {
      const auto mean = in.getApplyMean();
      return ApplyMean{.update = read_update(mean.getUpdate()),
                       .shares = wire::to_vector<double>(mean.getShares()),
                       .tensors = mean.getTensors(),
                       .factor = mean.getFactor()};
    }
  }
  throw error(Code::protocol, "an order has an unknown kind of work");
}

}  // namespace

void wire::write(SumStep::Builder out, const baton::SumStep& step) {
  const auto write_part = [](auto part, const auto& entry) {
    part.setClient(entry.first);
    part.setBytes(blob(entry.second));
  };
  out.setKind(static_cast<uint8_t>(step.kind));
  out.setAttempt(step.attempt);
  out.setFirstStep(step.first_step);
  out.setClient(step.client);
  out.setThreshold(step.threshold);
  write_each(out.initKeys(step.keys.size()), step.keys, write_part);
  write_each(out.initSealed(step.sealed.size()), step.sealed, write_part);
  out.setSurvivors(array(step.survivors));
  out.setWeight(step.weight);
  out.setClipNorm(step.clip_norm);
}

SumStep wire::read(SumStep::Reader in) {
  return {.kind = to_enum(in.getKind(), baton::SumStep::Kind::reveal),
          .attempt = in.getAttempt(),
          .first_step = in.getFirstStep(),
          .client = in.getClient(),
          .threshold = in.getThreshold(),
          .keys = read_parts(in.getKeys()),
          .sealed = read_parts(in.getSealed()),
          .survivors = to_vector<int>(in.getSurvivors()),
          .weight = in.getWeight(),
          .clip_norm = in.getClipNorm()};
}

void wire::write(Order::Builder out, const baton::Order& order) {
  out.setSequence(order.sequence);
  out.setStep(order.step);
  std::visit([&](const auto& work) { write_work(out, work); }, order.work);
  write_names(out.initClients(order.clients.size()), order.clients);
  out.setCopy(order.copy);
  out.setAfter(order.after);
  out.setBehind(order.behind);
  out.setOldestOpen(order.oldest_open);
  out.setSnapshot(order.snapshot);
  out.setSettledStep(order.settled_step);
  out.setRetainedStep(order.retained_step);
  out.setProfiles(order.profiles);
  out.setTraces(order.traces);
}

Order wire::read(Order::Reader in) {
  return {.sequence = in.getSequence(),
          .step = in.getStep(),
          .work = read_work(in),
          .clients = read_device_names(in.getClients()),
          .copy = in.getCopy(),
          .after = in.getAfter(),
          .behind = in.getBehind(),
          .oldest_open = in.getOldestOpen(),
          .snapshot = in.getSnapshot(),
          .settled_step = in.getSettledStep(),
          .retained_step = in.getRetainedStep(),
          .profiles = in.getProfiles(),
          .traces = in.getTraces()};
}

}  // namespace baton
