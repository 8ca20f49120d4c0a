// A loss against labels, for library users: its mean over a batch, and the external error for a Module.
#pragma once

#include "baton/engine/losses/loss.h"
#include "baton/engine/runtime/stage.h"

namespace baton {

class Criterion {
 public:
  /// A loss as an experiment writes it: cross_entropy, binary_cross_entropy, mse or multibox.
  explicit Criterion(Setting loss);

  struct Result {
    double loss = 0;
    /// The gradient of that by the prediction.
    Tensor error;
  };
  /// Throws if the target does not fit the prediction. Each new pair of shapes compiles once.
  Result evaluate(const Tensor& prediction, const Tensor& target);

 private:
  Loss loss_;
  std::unique_ptr<Backend> backend_;
  Stage stage_;
  std::map<std::string, int> graphs_;
};

}  // namespace baton
