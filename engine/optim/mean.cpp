#include "baton/engine/optim/mean.h"

#include <algorithm>

namespace baton {

void WeightedMean::add(const std::string& name, const Tensor& value, double weight, double factor) {
  Sum& sum = sums_.try_emplace(name, Sum{value.type()}).first->second;
  BATON_CHECK(sum.type == value.type() && weight > 0);
  const Tensor here = value.moved_to(nullptr);
  const std::span<const float> values = here.values<float>();
  sum.values.resize(values.size());
  for (size_t i = 0; i < values.size(); ++i) sum.values[i] += weight * factor * values[i];
  sum.weight += weight;
}

TensorMap WeightedMean::result() const {
  TensorMap means;
  for (const auto& [name, sum] : sums_) {
    means[name] = Tensor(sum.type);
    std::ranges::transform(
        sum.values, means[name].values<float>().begin(),
        [weight = sum.weight](double value) { return static_cast<float>(value / weight); });
  }
  return means;
}

}  // namespace baton
