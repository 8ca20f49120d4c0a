// Takes each order's samples from the data, and addresses them to the stages that read them.
#pragma once

#include <vector>

#include "baton/orchestrator/coordinator/target_cache.h"
#include "baton/orchestrator/planner/deployment.h"

namespace baton {

class Feeder {
 public:
  Feeder(const Program& program, const Phase& phase);

  struct Feed {
    std::vector<TensorValue> tensors;
    /// What each loss term's sum is divided by.
    Sums counts;
    int64_t samples = 0;
  };
  Feed feed(const Program::Item& item, const std::vector<StageProgram>& stages,
            const TargetCache* cache = nullptr);

 private:
  const Experiment& experiment_;
  BatchOrder train_order_;
  BatchOrder test_order_;
  BatchOrder fill_order_;
};

}  // namespace baton
