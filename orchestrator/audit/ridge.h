// A linear regression with a penalty, from rows that come a batch at a time.
#pragma once

#include <array>

#include "baton/engine/base/tensor.h"

namespace baton {

/// Of two matrices, by the engine's kernel.
Tensor matrix_product(const Tensor& a, bool transposes_a, const Tensor& b, bool transposes_b);

class Ridge {
 public:
  /// The rows that are `held_out` choose the penalty, and the others the weights.
  void add(const Tensor& features, const Tensor& targets, bool is_held_out);
  /// After rows of both kinds.
  void solve();
  Tensor predict(const Tensor& features) const;

 private:
  struct Moments {
    /// Each feature with each feature, and with each target.
    Tensor squares;
    Tensor products;
  };

  /// Less the means of the first batch, so that floats can hold the sums, and with a last feature of 1.
  Tensor centred(const Tensor& features) const;

  std::vector<float> means_;
  std::array<Moments, 2> moments_;
  Tensor weights_;
};

}  // namespace baton
