#include "baton/agent/worker/batch_feeder.h"

#include <algorithm>

#include "baton/engine/model/objective.h"
#include "baton/engine/samples/lengths.h"

namespace baton {

BatchFeeder::BatchFeeder(const DataBlock& data, const Plan& plan) : data_(data) {
  BATON_CHECK(plan.feeding.has_value() && !plan.stages.empty());
  feeding_ = *plan.feeding;
  for (const Graph& graph : plan.stages[0].graphs) lanes_.push_back(graph.lanes);
  for (const Source source : kSources) {
    const auto exists = [&](int64_t row) { return row >= 0 && row < data_[source].samples(); };
    BATON_CHECK(std::ranges::all_of(feeding_.rows.at(source), exists));
    const bool shuffles = source == kTraining && feeding_.shuffle;
    orders_.emplace_back(Batching{samples_of(source), feeding_.batch_size}, shuffles, feeding_.shuffle_seed);
  }
}

int64_t BatchFeeder::samples_of(Source source) const {
  const Ints& common_rows = feeding_.rows.at(source);
  return common_rows.empty() ? data_[source].samples() : std::ssize(common_rows);
}

Prefetcher::Batch BatchFeeder::choose_rows(Source source, int64_t number) {
  const std::span<const int64_t> places = orders_.at(source).rows(number);
  Ints rows(places.begin(), places.end());
  // In a vertical split, all parties shuffle the places among their common rows alike.
  if (const Ints& common_rows = feeding_.rows.at(source); !common_rows.empty()) {
    for (int64_t& row : rows) row = common_rows[row];
  }
  // Only training data is augmented.
  return {&data_[source], rows, source == kTraining ? orders_[source].draw(number) : Draw{}};
}

BatchFeeder::Batch BatchFeeder::feed(const Order& order) {
  const auto& work = std::get<RunBatch>(order.work);
  const Dataset& data = data_.at(work.source);
  BATON_CHECK(work.number > 0 && work.number < kMaxElements && samples_of(work.source) > 0);
  const Prefetcher::Batch chosen = choose_rows(work.source, work.number);
  const TensorMap loaded = prefetcher_.take(chosen);
  // The next batch loads while the engine computes this one.
  if (!loaded.empty()) prefetcher_.request(choose_rows(work.source, work.number + 1));

  Batch batch;
  TensorMap scales;
  for (const auto& [place, loss] : feeding_.terms) {
    const double count = loss_count(loss, data, chosen.rows, chosen.draw);
    batch.counts[count_metric(loss)] = count;
    scales[scale_input(loss)] = loss_scale(work.weights.at(place), count);
  }
  if (!data.lengths.empty())
    batch.counts[kTokensMetric] = static_cast<double>(count_tokens(data, chosen.rows));
  const Graph outline{.lanes = lanes_.at(work.graph)};
  BATON_CHECK(outline.samples() == std::ssize(chosen.rows));
  for (int index = 0; index < outline.micro_batches(); ++index) {
    const MicroBatch part = locate_micro_batch(outline.lanes, index);
    for (const Route& route : feeding_.routes) {
      if (route.graph != work.graph || route.lane != part.lane) continue;
      const Field* field = data.find(route.name);
      Tensor value = field == nullptr ? scales.at(route.name)
                                      : chosen.part(*field, loaded, part.first_sample, part.samples);
      if (route.length > 0)
        value = cut_to_length(value, route.length, data,
                              std::span(chosen.rows).subspan(part.first_sample, part.samples));
      batch.tensors.push_back({.sequence = order.sequence,
                               .stage = route.stage,
                               .micro_batch = index,
                               .name = route.name,
                               .value = std::move(value)});
    }
  }
  return batch;
}

}  // namespace baton
