// A loss against labels, for library users: its mean over a batch, and the external error for a Module.
#pragma once

#include <map>
#include <memory>
#include <string>

#include "baton/engine/base/setting.h"

namespace baton {

class Backend;
class Stage;
struct Loss;

class Criterion {
 public:
  /// A loss as an experiment writes it: cross_entropy, binary_cross_entropy, mse, l1, huber or multibox.
  explicit Criterion(Setting loss);
  Criterion(Criterion&& other) noexcept;
  ~Criterion();

  struct Result {
    double loss = 0;
    /// The gradient of that by the prediction.
    Tensor error;
  };
  /// Throws if the target does not fit the prediction. Each new pair of shapes compiles once.
  Result evaluate(const Tensor& prediction, const Tensor& target);

 private:
  std::unique_ptr<Loss> loss_;
  std::unique_ptr<Backend> backend_;
  std::unique_ptr<Stage> stage_;
  std::map<std::string, int> graphs_;
};

}  // namespace baton
