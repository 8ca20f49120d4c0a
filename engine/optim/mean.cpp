#include "baton/engine/optim/mean.h"

#include <algorithm>
#include <cmath>

namespace baton {

bool has_finite_squares(const Tensor& value) {
  if (value.dtype() != DType::f32) return true;
  // It never stops early, so that the loop becomes vector instructions.
  int has_fault = 0;
  for (const float x : value.values<float>()) has_fault |= static_cast<int>(!std::isfinite(x * x));
  return has_fault == 0;
}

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
