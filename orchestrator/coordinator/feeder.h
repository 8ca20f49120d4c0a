// Takes each order's samples from the data, and addresses them to the stages that read them.
#pragma once

#include <vector>

#include "baton/orchestrator/planner/deployment.h"

namespace baton {

class Feeder {
 public:
  explicit Feeder(const Program& program);

  struct Feed {
    std::vector<TensorValue> tensors;
    /// What each loss term's sum is divided by.
    Sums counts;
    int64_t samples = 0;
  };
  Feed feed(const Program::Item& item, const std::vector<StageProgram>& stages);

 private:
  const Experiment& experiment_;
  BatchOrder train_order_;
  BatchOrder test_order_;
};

}  // namespace baton
