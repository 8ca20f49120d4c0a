// The weighted mean with which the replicas of a stage are averaged.
#pragma once

#include "baton/engine/base/tensor.h"

namespace baton {

/// A larger value would give a mean of gradients a norm that is not finite, and all would skip the step.
bool has_finite_squares(const Tensor& value);

/// The result depends on the order of the calls to add(), and on nothing else.
class WeightedMean {
 public:
  /// Takes floats, always of one type under one name. The value counts as `factor` times itself.
  void add(const std::string& name, const Tensor& value, double weight, double factor = 1);
  TensorMap result() const;

 private:
  struct Sum {
    TensorType type;
    std::vector<double> values;
    double weight = 0;
  };
  std::map<std::string, Sum> sums_;
};

}  // namespace baton
