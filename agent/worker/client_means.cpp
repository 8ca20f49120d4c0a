#include "baton/agent/worker/client_means.h"

#include "baton/engine/graph/shared_sums.h"
#include "baton/engine/optim/mean.h"

namespace baton {
namespace {

Tensor unpacked_slice(const Tensor& packed, const TensorType& type, int sender, TaskDone& done) {
  try {
    Tensor slice = unpack(packed, type);
    if (slice.type() != type) throw error(Code::protocol, "it has another size");
    return slice;
  } catch (const Error&) {
    done.metrics[malformed_metric(sender)] = 1;
    return Tensor::zeros(type);
  }
}

Tensor packed_slice(const Tensor& slice, const Packing& packing) {
  return packing.is_lossless() ? slice : pack(slice, packing);
}

/// A block at a time, so that the sums in double precision stay in the cache.
Tensor mean_of(const std::vector<std::pair<Tensor, double>>& weighted, double factor) {
  constexpr int64_t kBlock = 4096;
  Tensor result = recycled_tensor(weighted.at(0).first.type());
  for (int64_t first = 0; first < result.elements(); first += kBlock) {
    const int64_t count = std::min(kBlock, result.elements() - first);
    WeightedMean mean;
    for (const auto& [slice, weight] : weighted) mean.add("", slice.rows(first, count), weight, factor);
    result.rows(first, count).assign(mean.result().at(""));
  }
  return result;
}

}  // namespace

ClientMeans::ClientMeans(const Plan& plan)
    : exchange_(plan.exchange().value()), layouts_(mean_layouts(plan.stages, exchange_)) {}

bool ClientMeans::has(const std::string& name) const {
  return std::ranges::any_of(layouts_, [&](const MeanLayout& layout) {
    return std::ranges::count(layout.changes, name, &MeanLayout::Change::name) > 0;
  });
}

TaskDone ClientMeans::run(const MeanJob& job, StageCopy& copy) {
  TaskDone done;
  switch (job.step) {
    case MeanJob::Step::cut:
      cut(job, copy, done);
      break;
    case MeanJob::Step::average:
      average(job, done);
      break;
    case MeanJob::Step::hold:
      hold(job, done);
      done.metrics[kSharedBytesMetric] = static_cast<double>(sent_bytes_);
      break;
  }
  return done;
}

void ClientMeans::send(const MeanJob& job, int to, const std::string& name, const Tensor& slice,
                       TaskDone& done) {
  done.slices.emplace_back(to, TensorValue{.sequence = job.order.sequence, .name = name, .value = slice});
  if (to != job.place) sent_bytes_ += static_cast<int64_t>(slice.type().bytes());
}

// A sparse form chooses among the values of a whole tensor. Any other rounds each value by itself, which can
// wait for the slices.
Tensor ClientMeans::offered(StageCopy& copy, int kind, const MeanLayout::Change& change) {
  if (kind != kMeanOfGradients || !exchange_.is_sparse()) return copy.changes(change.stage).at(change.name);
  Tensor& packed = sparse_gradients_[change.name];
  if (!packed.defined()) packed = copy.pack_gradient(change.stage, change.name, exchange_);
  return unpack(packed, change.type);
}

void ClientMeans::cut(const MeanJob& job, StageCopy& copy, TaskDone& done) {
  held_.clear();
  sent_bytes_ = 0;
  const bool has_batch = std::get<ShareMean>(job.order.work).samples.at(job.place) > 0;
  std::vector<RecycledSize> recycled;
  for (int kind = 0; kind < std::ssize(layouts_); ++kind) {
    const MeanLayout& layout = layouts_.at(kind);
    const Slicing slicing = layout.among(job.order.clients.size());
    for (int client = 0; client < slicing.slices; ++client)
      recycled.emplace_back(slicing.type(client).bytes());
    if (!has_batch) continue;
    std::vector<Tensor> slices;
    slices.reserve(slicing.slices);
    for (int client = 0; client < slicing.slices; ++client)
      slices.push_back(recycled_tensor(slicing.type(client)));
    for (const MeanLayout::Change& change : layout.changes)
      slicing.scatter(offered(copy, kind, change), change.first, slices);
    for (int client = 0; client < slicing.slices; ++client) {
      if (slicing.size(client) > 0)
        send(job, client, partial_slice_name(job.place, kind), packed_slice(slices[client], layout.packing),
             done);
    }
  }
  recycled_ = std::move(recycled);
}

void ClientMeans::average(const MeanJob& job, TaskDone& done) {
  const auto& share = std::get<ShareMean>(job.order.work);
  for (int kind = 0; kind < std::ssize(layouts_); ++kind) {
    const Slicing slicing = layouts_.at(kind).among(job.order.clients.size());
    if (slicing.size(job.place) == 0) continue;
    const bool are_gradients = kind == kMeanOfGradients;
    std::vector<std::pair<Tensor, double>> weighted;
    for (int client = 0; client < slicing.slices; ++client) {
      if (share.samples[client] <= 0) continue;
      const Tensor slice = unpacked_slice(job.slices.at(partial_slice_name(client, kind)),
                                          slicing.type(job.place), client, done);
      if (!has_finite_squares(slice)) done.metrics[not_finite_metric(client)] = 1;
      weighted.emplace_back(slice, are_gradients ? share.counts[client] : share.samples[client]);
    }
    const Tensor mean =
        packed_slice(mean_of(weighted, are_gradients ? share.factor : 1), layouts_.at(kind).packing);
    for (int client = 0; client < slicing.slices; ++client)
      send(job, client, total_slice_name(kind, job.place), mean, done);
  }
}

void ClientMeans::hold(const MeanJob& job, TaskDone& done) {
  for (int kind = 0; kind < std::ssize(layouts_); ++kind) {
    const Slicing slicing = layouts_.at(kind).among(job.order.clients.size());
    std::vector<Tensor> slices(slicing.slices);
    for (int client = 0; client < slicing.slices; ++client) {
      if (slicing.size(client) > 0)
        slices[client] =
            unpacked_slice(job.slices.at(total_slice_name(kind, client)), slicing.type(client), client, done);
    }
    for (const MeanLayout::Change& change : layouts_.at(kind).changes) {
      Tensor& mean = means_[change.stage][change.name];
      if (!mean.defined()) mean = Tensor(change.type);
      slicing.gather(slices, change.first, mean.values<float>());
      held_.insert(change.stage);
    }
  }
}

TensorMap ClientMeans::take_mean(int stage) {
  if (held_.erase(stage) == 0)
    throw error(Code::protocol, "it is to apply a mean that the clients have not shared");
  return means_.at(stage);
}

}  // namespace baton
