#include "baton/orchestrator/schedule/batch_lengths.h"

#include <algorithm>

#include "baton/engine/samples/lengths.h"

namespace baton {
namespace {

/// Those of the rows that the client takes its batches from. Empty if they are not known.
Ints row_lengths(const Experiment& experiment, Source source, int client) {
  // The parties of a vertical split take only their common rows, in another order.
  if (!experiment.clients && experiment.owned.size() > 1) return {};
  if (!experiment.owned.empty()) return experiment.owned.at(std::max(client, 0)).lengths.at(source);
  const Dataset& data = experiment.data(source);
  if (data.lengths.empty()) return {};
  Ints all = rounded_lengths(data.lengths, data.fields[0].values.shape()[1]);
  if (client < 0) return all;
  Ints own;
  for (const int64_t row : experiment.clients->members.at(client).rows.at(source)) own.push_back(all.at(row));
  return own;
}

}  // namespace

BatchLengths::BatchLengths(const Experiment& experiment, const Phase& phase, Source source, bool fills_cache)
    : batch_size_(phase.training.batching.batch_size) {
  const bool trains = source == kTraining && !fills_cache;
  const int clients = experiment.clients ? static_cast<int>(experiment.clients->members.size()) : 0;
  // Clients that divide each batch all take the length of the whole, as one device would.
  const bool has_one_order = clients == 0 || (trains && experiment.clients->divide_batches);
  const int64_t rows_in_batch = batch_size_ * (has_one_order ? std::max(clients, 1) : 1);
  std::map<int, Ints> lengths;
  Ints all;
  const auto [first_client, end_client] = has_one_order ? std::pair{-1, 0} : std::pair{0, clients};
  for (int client = first_client; client < end_client; ++client) {
    lengths[client] = row_lengths(experiment, source, client);
    all.insert(all.end(), lengths[client].begin(), lengths[client].end());
  }
  if (all.empty() || std::ssize(all) != experiment.data(source).samples()) return;
  buckets_ = choose_buckets(all, rows_in_batch, source == kTraining ? 4 : 2);
  for (const auto& [client, own] : lengths) {
    const Batching batching{std::ssize(own), rows_in_batch};
    BatchOrder order(batching, trains && phase.training.shuffle,
                     phase.shuffle_seed(experiment.seed, std::max(client, 0)));
    std::vector<uint8_t>& places = places_[client];
    for (int64_t number = 1; number <= batching.steps_per_epoch() * (trains ? phase.epochs() : 1); ++number) {
      int64_t longest = 0;
      for (const int64_t row : order.rows(number)) longest = std::max(longest, own[row]);
      places.push_back(std::ranges::count_if(buckets_, [&](int64_t bucket) { return bucket >= longest; }) -
                       1);
    }
  }
}

int64_t BatchLengths::of(int client, int64_t number, int64_t samples) const {
  const auto found = places_.find(places_.contains(-1) ? -1 : client);
  if (found == places_.end() || samples != batch_size_) return buckets_[0];
  return buckets_.at(found->second.at(number - 1));
}

}  // namespace baton
