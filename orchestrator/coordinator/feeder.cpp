#include "baton/orchestrator/coordinator/feeder.h"

#include <set>

namespace baton {

namespace {

/// With clients that divide each batch, it is that of all of them together.
Batching whole_batching(const Experiment& experiment, const Phase& phase) {
  const int64_t clients = experiment.clients ? std::ssize(experiment.clients->members) : 1;
  return {experiment.objective.data.samples(), phase.training.batching.batch_size * clients};
}

}  // namespace

Feeder::Feeder(const Program& program, const Phase& phase)
    : experiment_(program.experiment()),
      train_order_(whole_batching(experiment_, phase), phase.training.shuffle,
                   phase.shuffle_seed(experiment_.seed)),
      test_order_(program.test_batching(phase), false, 0),
      fill_order_(phase.training.batching, false, 0) {
  const int64_t batch_size = phase.training.batching.batch_size;
  for (int index = 0; experiment_.clients && index < std::ssize(experiment_.clients->members); ++index) {
    const auto& samples = experiment_.clients->members[index].samples;
    client_orders_.push_back({BatchOrder({samples[0], batch_size}, phase.training.shuffle,
                                         phase.shuffle_seed(experiment_.seed, index)),
                              BatchOrder({samples[1], batch_size}, false, 0)});
  }
}

Ints Feeder::rows_of(const Program::Item& item) {
  const Order& order = item.order;
  const auto copied = [](std::span<const int64_t> rows) { return Ints(rows.begin(), rows.end()); };
  if (!experiment_.clients)
    return copied(
        (order.trains ? train_order_ : (item.fills_cache ? fill_order_ : test_order_)).rows(item.batch));
  const size_t source = order.trains ? 0 : 1;
  Ints rows = copied(client_orders_.at(item.client).at(source).rows(order.batch));
  if (order.trains && experiment_.clients->divide_batches)
    return copied(train_order_.rows(item.batch).subspan(order.first_sample, rows.size()));
  const Ints& share = experiment_.clients->members[item.client].rows.at(source);
  for (int64_t& row : rows) row = share.empty() ? row : share[row];
  return rows;
}

Feeder::Feed Feeder::feed(const Program::Item& item, const std::vector<StageProgram>& stages,
                          const TargetCache* cache) {
  const Order& order = item.order;
  const Dataset& data = order.trains || item.fills_cache ? experiment_.objective.data : experiment_.test;
  const Ints rows = rows_of(item);
  Feed feed{.tally = {.samples = std::ssize(rows)}};
  TensorMap scales;
  for (const Loss& loss : item.phase->objective.losses) {
    // The owner of the labels counts them.
    if (!loss.item_field.empty() && !experiment_.objective.data.find(loss.item_field)->owner.empty())
      continue;
    const double count = feed.tally.counts[loss.name] = loss_count(loss, data, rows);
    scales[scale_input(loss)] = loss_scale(item.weight_of(loss), count);
  }
  std::vector<std::set<std::pair<int, std::string>>> reads(stages.size());  // lanes and names
  for (const StageProgram& stage : stages) {
    for (const TensorInfo& tensor : stage.graphs[order.graph].tensors) {
      if (tensor.role == Role::input) reads[stage.index].emplace(tensor.lane, tensor.name);
    }
  }
  const Graph& any = stages[0].graphs[order.graph];
  for (int index = 0; index < any.micro_batches(); ++index) {
    const MicroBatch micro_batch = locate_micro_batch(any.lanes, index);
    for (const StageProgram& stage : stages) {
      for (const auto& [lane, name] : reads[stage.index]) {
        if (lane != micro_batch.lane) continue;
        const auto part = std::span(rows).subspan(micro_batch.first_sample, micro_batch.samples);
        Tensor value = scales.contains(name) ? scales[name] : Tensor();
        if (const Field* field = data.find(name); field != nullptr && field->owner.empty())
          value = field->gather(part);
        if (cache != nullptr && cache->has(name)) value = cache->gather(name, part);
        if (value.defined()) feed.tensors.push_back({order.sequence, stage.index, index, name, value});
      }
    }
  }
  return feed;
}

}  // namespace baton
