#include "baton/orchestrator/coordinator/feeder.h"

#include <set>
#include "baton/engine/platform/system.h"

namespace baton {

namespace {

constexpr int kMostLoaders = 8;

}  // namespace

Feeder::Feeder(const Program& program, const Phase& phase)
    : program_(program),
      experiment_(program.experiment()),
      fill_order_(phase.training.batching, false, 0),
      prefetcher_(std::min(available_cores(), kMostLoaders)) {
  const int64_t batch_size = phase.training.batching.batch_size;
  const int64_t clients = experiment_.clients ? std::ssize(experiment_.clients->members) : 0;
  client_orders_.resize(clients);
  for (const Source source : kSources) {
    const bool shuffles = source == kTraining && phase.training.shuffle;
    // With clients that divide each batch, it is that of all of them together.
    orders_.emplace_back(
        Batching{experiment_.data(source).samples(), batch_size * std::max<int64_t>(clients, 1)}, shuffles,
        phase.shuffle_seed(experiment_.seed));
    for (int index = 0; experiment_.clients && index < clients; ++index)
      client_orders_[index].emplace_back(
          Batching{experiment_.clients->members[index].samples.at(source), batch_size}, shuffles,
          phase.shuffle_seed(experiment_.seed, index));
  }
}

Prefetcher::Batch Feeder::batch_of(const Program::Item& item) {
  const RunBatch& work = item.work();
  const auto take = [&](BatchOrder& from, int64_t number) {
    const std::span<const int64_t> rows = from.rows(number);
    return Prefetcher::Batch{&experiment_.data(work.source),
                             {rows.begin(), rows.end()},
                             item.trains() ? from.draw(number) : Draw{}};
  };
  if (!experiment_.clients) return take(item.fills_cache ? fill_order_ : orders_[work.source], item.batch);
  Prefetcher::Batch own = take(client_orders_.at(item.client)[work.source], work.number);
  if (item.trains() && experiment_.clients->divide_batches) {
    Prefetcher::Batch whole = take(orders_[kTraining], item.batch);
    std::copy_n(whole.rows.begin() + work.first_sample, own.rows.size(), own.rows.begin());
    return {own.data, own.rows, whole.draw};
  }
  const Ints& share = experiment_.clients->members[item.client].rows.at(work.source);
  for (int64_t& row : own.rows) row = share.empty() ? row : share[row];
  return own;
}

std::optional<Program::Item> Feeder::following(const Program::Item& item, int64_t distance) const {
  const int64_t sequence = item.order.sequence + distance;
  const Segment& segment =
      item.fills_cache ? *program_.filling(*item.phase) : program_.segment_at(item.order.sequence);
  if (sequence >= segment.end) return std::nullopt;
  if (item.fills_cache) return Program::fill_item(segment, sequence);
  return item.client < 0 ? program_.at(sequence) : program_.at(sequence, item.client);
}

bool Feeder::prepare(const Program::Item& item) {
  const int64_t depth =
      Prefetcher::depth(experiment_.data(item.work().source), item.phase->training.batching.batch_size);
  if (depth == 0) return true;
  const bool is_ready = prefetcher_.request(batch_of(item));
  for (int64_t distance = 1; distance <= (item.client < 0 ? depth : 1); ++distance) {
    if (const auto next = following(item, distance)) prefetcher_.request(batch_of(*next));
  }
  return is_ready;
}

Feeder::Feed Feeder::feed(const Program::Item& item, const std::vector<StageProgram>& stages,
                          const TargetCache* cache) {
  const Order& order = item.order;
  prepare(item);
  const Prefetcher::Batch batch = batch_of(item);
  const TensorMap loaded = prefetcher_.take(batch);
  const Dataset& data = *batch.data;
  const Ints& rows = batch.rows;
  Feed feed{.tally = {.samples = std::ssize(rows)}};
  TensorMap scales;
  for (const Loss& loss : item.phase->objective.losses) {
    // The owner of the labels counts them.
    if (!loss.item_field.empty() && !experiment_.objective.data.find(loss.item_field)->owner.empty())
      continue;
    const double count = feed.tally.counts[loss.name] = loss_count(loss, data, rows, batch.draw);
    scales[scale_input(loss)] = loss_scale(item.weight_of(loss), count);
  }
  std::vector<std::set<std::pair<int, std::string>>> reads(stages.size());  // lanes and names
  for (const StageProgram& stage : stages) {
    for (const TensorInfo& tensor : stage.graphs[item.work().graph].tensors) {
      if (tensor.role == Role::input) reads[stage.index].emplace(tensor.lane, tensor.name);
    }
  }
  const Graph& any = stages[0].graphs[item.work().graph];
  for (int index = 0; index < any.micro_batches(); ++index) {
    const MicroBatch micro_batch = locate_micro_batch(any.lanes, index);
    for (const StageProgram& stage : stages) {
      for (const auto& [lane, name] : reads[stage.index]) {
        if (lane != micro_batch.lane) continue;
        const auto part = std::span(rows).subspan(micro_batch.first_sample, micro_batch.samples);
        Tensor value = scales.contains(name) ? scales[name] : Tensor();
        if (const Field* field = data.find(name); field != nullptr && field->owner.empty())
          value = batch.part(*field, loaded, micro_batch.first_sample, micro_batch.samples);
        if (cache != nullptr && cache->has(name)) value = cache->gather(name, part);
        if (value.defined()) feed.tensors.push_back({order.sequence, stage.index, index, name, value});
      }
    }
  }
  return feed;
}

}  // namespace baton
