#include "baton/engine/samples/partition.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <optional>
#include "baton/engine/base/elementary.h"
#include "baton/engine/base/random.h"

namespace baton {
namespace {

/// The logarithm of a Gamma(alpha) variate, by Marsaglia and Tsang's method. A small alpha gives values that
/// only their logarithms can hold.
double log_gamma_variate(double alpha, const RandomStream& stream) {
  const double d = alpha + 1 - (1.0 / 3);
  for (uint64_t index = 1;; index += 2) {
    const double x = stream.normal(index);
    const double v = elementary::whole_power(1 + (x / std::sqrt(9 * d)), 3);
    if (v > 0 &&
        elementary::log(1 - stream.uniform(index + 1)) < (x * x / 2) + (d * (1 - v + elementary::log(v))))
      return elementary::log(d * v) + (elementary::log(1 - stream.uniform(0)) / alpha);
  }
}

/// The running sums of one draw from the Dirichlet distribution, up to a factor.
std::vector<double> class_bounds(const Partition& partition, int64_t label) {
  std::vector<double> bounds(partition.clients);
  for (size_t client = 0; client < bounds.size(); ++client)
    bounds[client] =
        log_gamma_variate(partition.alpha, {partition.seed, fmt::format("class {}", label), client});
  const double largest = std::ranges::max(bounds);
  for (double& bound : bounds) bound = elementary::exp(bound - largest);
  std::partial_sum(bounds.begin(), bounds.end(), bounds.begin());
  return bounds;
}

/// The rows of each class, in the given order.
using Classes = std::map<int64_t, Ints>;

/// Nothing unless each sample has one whole number as its label.
std::optional<Classes> find_classes(const Dataset& data, const Ints& order) {
  const Field* labels = data.find(kLabelField);
  bool is_whole = labels != nullptr && labels->batch_type(1).elements() == 1;
  Ints numbers;
  if (is_whole)
    labels->for_each_value([&](double label, int64_t /*sample*/) {
      is_whole &= static_cast<double>(numbers.emplace_back(convert_element<int64_t>(label))) == label;
    });
  if (!is_whole) return std::nullopt;
  Classes classes;
  for (const int64_t row : order) classes[numbers[row]].push_back(row);
  return classes;
}

Ints rows_in_order(int64_t samples) {
  Ints order(samples);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

void deal_in_turn(const Ints& rows, std::vector<Ints>& shares) {
  for (size_t place = 0; place < rows.size(); ++place) shares[place % shares.size()].push_back(rows[place]);
}

/// `bounds` are the running sums of the clients' shares, up to a factor.
void deal_by_bounds(const Ints& rows, const std::vector<double>& bounds, std::vector<Ints>& shares) {
  for (size_t place = 0; place < rows.size(); ++place) {
    const double at = (static_cast<double>(place) + 0.5) / static_cast<double>(rows.size()) * bounds.back();
    shares.at(std::ranges::lower_bound(bounds, at) - bounds.begin()).push_back(rows[place]);
  }
}

void deal_shards(const Classes& classes, const Partition& partition, std::vector<Ints>& shares) {
  Ints sorted;
  for (const auto& [label, rows] : classes) sorted.insert(sorted.end(), rows.begin(), rows.end());
  const int64_t count = int64_t{partition.clients} * partition.shards;
  if (count > std::ssize(sorted))
    throw error(Code::data, "{} clients with {} shards each need {} samples or more, but there are {}",
                partition.clients, partition.shards, count, sorted.size());
  const Ints order = RandomStream(partition.seed, "shards").permutation(count);
  for (int64_t place = 0; place < count; ++place) {
    const auto start_of = [&](int64_t shard) {
      return sorted.begin() + (shard * std::ssize(sorted) / count);
    };
    Ints& share = shares[place / partition.shards];
    share.insert(share.end(), start_of(order[place]), start_of(order[place] + 1));
  }
}

/// Deals each class of `data` in the proportions that it has among the shares of the training data.
std::vector<Ints> deal_alike(const Dataset& data, const Dataset& training, const std::vector<Ints>& trained) {
  std::vector<Ints> shares(trained.size());
  const std::optional<Classes> classes = find_classes(data, rows_in_order(data.samples()));
  if (!classes) {
    deal_in_turn(rows_in_order(data.samples()), shares);
    return shares;
  }
  std::vector<size_t> holders(training.samples());
  for (size_t client = 0; client < trained.size(); ++client) {
    for (const int64_t row : trained[client]) holders[row] = client;
  }
  const Classes known = find_classes(training, rows_in_order(training.samples())).value_or(Classes{});
  for (const auto& [label, rows] : *classes) {
    if (!known.contains(label)) {
      deal_in_turn(rows, shares);
      continue;
    }
    std::vector<double> bounds(trained.size());
    for (const int64_t row : known.at(label)) ++bounds[holders[row]];
    std::partial_sum(bounds.begin(), bounds.end(), bounds.begin());
    deal_by_bounds(rows, bounds, shares);
  }
  for (Ints& rows : shares) std::ranges::sort(rows);
  return shares;
}

}  // namespace

std::vector<Ints> deal_rows(const Dataset& data, const Partition& partition) {
  const Ints order = partition.shuffle ? RandomStream(partition.seed, "partition").permutation(data.samples())
                                       : rows_in_order(data.samples());
  std::vector<Ints> shares(partition.clients);
  if (partition.is_even()) {
    deal_in_turn(order, shares);
    return shares;
  }
  const std::optional<Classes> classes = find_classes(data, order);
  if (!classes)
    throw error(Code::data, "a {} partition needs a field '{}' with one whole number for each sample",
                partition.shards > 0 ? "shards" : "dirichlet", kLabelField);
  if (partition.shards > 0) {
    deal_shards(*classes, partition, shares);
  } else {
    for (const auto& [label, rows] : *classes) deal_by_bounds(rows, class_bounds(partition, label), shares);
  }
  for (Ints& rows : shares) std::ranges::sort(rows);
  return shares;
}

std::vector<BySource<Ints>> deal_sources(const BySource<Dataset>& data, const Partition& partition) {
  BySource<std::vector<Ints>> shares;
  shares[kTraining] = deal_rows(data[kTraining], partition);
  for (const Source source : {kTest, kValidation}) {
    shares.at(source) = partition.deals_tests_alike && !partition.is_even()
                            ? deal_alike(data.at(source), data[kTraining], shares[kTraining])
                            : deal_rows(data.at(source), {partition.clients});
  }
  if (partition.pools_training) {
    shares[kTraining].assign(partition.clients, {});
    shares[kTraining][0] = rows_in_order(data[kTraining].samples());
  }
  std::vector<BySource<Ints>> by_client(partition.clients);
  for (size_t client = 0; client < by_client.size(); ++client) {
    for (const Source source : kSources) by_client[client].at(source) = std::move(shares.at(source)[client]);
  }
  return by_client;
}

}  // namespace baton
