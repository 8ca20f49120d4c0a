#include "baton/engine/samples/partition.h"

#include <algorithm>
#include <cmath>
#include <numeric>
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

}  // namespace

std::vector<Ints> deal_rows(const Dataset& data, const Partition& partition) {
  Ints order(data.samples());
  std::iota(order.begin(), order.end(), 0);
  if (partition.shuffle) order = RandomStream(partition.seed, "partition").permutation(data.samples());
  std::vector<Ints> shares(partition.clients);
  if (partition.alpha == 0) {
    for (size_t place = 0; place < order.size(); ++place)
      shares[place % shares.size()].push_back(order[place]);
    return shares;
  }
  const Field* labels = data.find(kLabelField);
  bool is_whole = labels != nullptr && labels->batch_type(1).elements() == 1;
  Ints numbers;
  if (is_whole)
    labels->for_each_value([&](double label, int64_t /*sample*/) {
      is_whole &= static_cast<double>(numbers.emplace_back(convert_element<int64_t>(label))) == label;
    });
  if (!is_whole)
    throw error(Code::data, "a dirichlet partition needs a field '{}' with one whole number for each sample",
                kLabelField);
  std::map<int64_t, Ints> classes;
  for (const int64_t row : order) classes[numbers[row]].push_back(row);
  for (const auto& [label, rows] : classes) {
    const std::vector<double> bounds = class_bounds(partition, label);
    for (size_t place = 0; place < rows.size(); ++place) {
      const double at = (static_cast<double>(place) + 0.5) / static_cast<double>(rows.size()) * bounds.back();
      shares.at(std::ranges::lower_bound(bounds, at) - bounds.begin()).push_back(rows[place]);
    }
  }
  for (Ints& rows : shares) std::ranges::sort(rows);
  return shares;
}

}  // namespace baton
