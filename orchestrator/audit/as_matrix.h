// Floats as Eigen sees them, without a copy.
#pragma once

#include <Eigen/Core>

#include "baton/engine/base/tensor.h"

namespace baton {

inline Eigen::Map<Eigen::Matrix<float, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>> as_matrix(
    const Tensor& tensor) {
  return {tensor.values<float>().data(), tensor.shape()[0], tensor.shape()[1]};
}

inline Eigen::Map<const Eigen::RowVectorXf> as_row(const std::vector<float>& values) {
  return {values.data(), std::ssize(values)};
}

}  // namespace baton
