#include "baton/agent/worker/batch_feeder.h"

#include <algorithm>
#include <utility>

#include "baton/engine/model/objective.h"
#include "baton/engine/samples/lengths.h"
#include "baton/protocol/privacy/lots.h"

namespace baton {

BatchFeeder::BatchFeeder(const DataBlock& data, const Feeding& feeding,
                         const std::vector<std::vector<Lane>>& lanes, uint64_t shuffle_seed,
                         const Secret& lot_secret)
    : data_(data), feeding_(feeding), lanes_(lanes), lot_secret_(lot_secret) {
  for (const Source source : kSources) {
    const auto exists = [&](int64_t row) { return row >= 0 && row < data_[source].samples(); };
    BATON_CHECK(std::ranges::all_of(feeding_.rows.at(source), exists));
    const bool shuffles = source == kTraining && feeding_.shuffle;
    orders_.emplace_back(Batching{samples_of(source), feeding_.batch_size}, shuffles, shuffle_seed);
  }
}

int64_t BatchFeeder::samples_of(Source source) const {
  const Ints& common_rows = feeding_.rows.at(source);
  return common_rows.empty() ? data_[source].samples() : std::ssize(common_rows);
}

// In a vertical split, all parties choose the same places among their common rows.
void BatchFeeder::find_own_rows(Source source, Ints& places) const {
  if (const Ints& common_rows = feeding_.rows.at(source); !common_rows.empty()) {
    for (int64_t& place : places) place = common_rows[place];
  }
}

Prefetcher::Batch BatchFeeder::choose_rows(Source source, int64_t number) {
  const std::span<const int64_t> places = orders_.at(source).rows(number);
  Ints rows(places.begin(), places.end());
  find_own_rows(source, rows);
  // Only training data is augmented.
  return {&data_[source], rows, source == kTraining ? orders_[source].draw(number) : Draw{}};
}

const Tensor& BatchFeeder::Gathered::part(const std::string& field, int64_t first, int64_t count) {
  Tensor& found = parts[{field, first, count}];
  if (!found.defined()) found = chosen.part(*chosen.data->find(field), loaded, first, count);
  return found;
}

BatchFeeder::Gathered BatchFeeder::gather(Source source, int64_t number, const Prefetcher::MakeTensor& make) {
  Gathered gathered{.chosen = choose_rows(source, number)};
  std::optional<Gathered> ahead = std::exchange(ahead_, std::nullopt);
  if (ahead && ahead->chosen == gathered.chosen) return *std::move(ahead);
  gathered.loaded = prefetcher_.take(gathered.chosen, make);
  // The next batch loads while the engine computes this one.
  if (!gathered.loaded.empty()) prefetcher_.request(choose_rows(source, number + 1), make);
  return gathered;
}

std::vector<Tensor> BatchFeeder::gather_ahead(const Prefetcher::MakeTensor& make, int threads) {
  constexpr int kMostThreads = 8;
  prefetcher_.allow_threads(std::min(threads, kMostThreads));
  const std::optional<Fed> fed = std::exchange(fed_, std::nullopt);
  std::vector<Tensor> tensors;
  try {
    if (fed) ahead_ = gather(fed->source, fed->number + 1, make);
    if (!fed || ahead_->chosen.rows.size() != fed->samples) return {};
    for (const auto& [field, first, count] : fed->parts) tensors.push_back(ahead_->part(field, first, count));
  } catch (const Error&) {
    // The batch may never be asked for. If it is, feed() meets the same fault.
    ahead_.reset();
  }
  return tensors;
}

std::vector<TensorValue> BatchFeeder::route(
    const Order& order, Gathered& gathered,
    const std::function<Tensor(const std::string&, const MicroBatch&)>& other) const {
  const int graph = std::get<RunBatch>(order.work).graph;
  const Prefetcher::Batch& chosen = gathered.chosen;
  const Graph outline{.lanes = lanes_.at(graph)};
  BATON_CHECK(outline.samples() == std::ssize(chosen.rows));
  std::vector<TensorValue> tensors;
  for (int index = 0; index < outline.micro_batches(); ++index) {
    const MicroBatch part = locate_micro_batch(outline.lanes, index);
    for (const Route& route : feeding_.routes) {
      if (route.graph != graph || route.lane != part.lane) continue;
      Tensor value = chosen.data->find(route.name) == nullptr
                         ? other(route.name, part)
                         : gathered.part(route.name, part.first_sample, part.samples);
      if (route.length > 0)
        value = cut_to_length(value, route.length, *chosen.data,
                              std::span(chosen.rows).subspan(part.first_sample, part.samples));
      tensors.push_back({.sequence = order.sequence,
                         .stage = route.stage,
                         .micro_batch = index,
                         .name = route.name,
                         .value = std::move(value)});
    }
  }
  return tensors;
}

// It reports no counts, since they would tell of the lot.
BatchFeeder::Batch BatchFeeder::feed_lot(const Order& order) {
  const auto& work = std::get<RunBatch>(order.work);
  const int64_t samples = samples_of(kTraining);
  Lot lot(samples, std::min(feeding_.batch_size, samples), lot_secret_, work.draw);
  Gathered gathered{.chosen = {&data_[kTraining], lot.fill(Graph{.lanes = lanes_.at(work.graph)}.samples()),
                               orders_[kTraining].draw(work.number)}};
  find_own_rows(kTraining, gathered.chosen.rows);
  gathered.loaded = prefetcher_.take(gathered.chosen);
  return {.tensors = route(order, gathered, [&](const std::string&, const MicroBatch& part) {
            return lot.input(work.weights, part.first_sample, part.samples);
          })};
}

BatchFeeder::Batch BatchFeeder::feed(const Order& order) {
  const auto& work = std::get<RunBatch>(order.work);
  const Dataset& data = data_.at(work.source);
  BATON_CHECK(work.number > 0 && work.number < kMaxElements && samples_of(work.source) > 0);
  if (feeding_.draws_lots && work.source == kTraining) return feed_lot(order);
  Gathered gathered = gather(work.source, work.number);
  const Prefetcher::Batch& chosen = gathered.chosen;

  Batch batch;
  TensorMap scales;
  for (const auto& [place, loss] : feeding_.terms) {
    const double count = loss_count(loss, data, chosen.rows, chosen.draw);
    batch.counts[count_metric(loss)] = count;
    if (loss.counts_class_weights())
      batch.counts[count_metric(loss.unweighted())] =
          loss_count(loss.unweighted(), data, chosen.rows, chosen.draw);
    scales[scale_input(loss)] = loss_scale(work.weights.at(place), count);
  }
  if (!data.lengths.empty())
    batch.counts[kTokensMetric] = static_cast<double>(count_tokens(data, chosen.rows));
  batch.tensors =
      route(order, gathered, [&](const std::string& name, const MicroBatch&) { return scales.at(name); });
  fed_ = {.source = work.source, .number = work.number, .samples = chosen.rows.size()};
  for (const auto& entry : gathered.parts) fed_->parts.push_back(entry.first);
  return batch;
}

}  // namespace baton
