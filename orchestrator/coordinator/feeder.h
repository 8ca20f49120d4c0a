// Takes each order's samples from the data, and addresses them to the stages that read them.
#pragma once

#include <vector>

#include "baton/orchestrator/coordinator/ledger.h"
#include "baton/orchestrator/coordinator/target_cache.h"
#include "baton/orchestrator/planner/deployment.h"

namespace baton {

class Feeder {
 public:
  Feeder(const Program& program, const Phase& phase);

  struct Feed {
    std::vector<TensorValue> tensors;
    /// Its counts and its number of samples.
    Tally tally;
  };
  Feed feed(const Program::Item& item, const std::vector<StageProgram>& stages,
            const TargetCache* cache = nullptr);

 private:
  Ints rows_of(const Program::Item& item);

  const Experiment& experiment_;
  BatchOrder train_order_;
  BatchOrder test_order_;
  BatchOrder fill_order_;
  /// Of each client's training data and test data.
  std::vector<std::array<BatchOrder, 2>> client_orders_;
};

}  // namespace baton
