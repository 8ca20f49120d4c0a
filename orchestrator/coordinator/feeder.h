// Takes each order's samples from the data, and addresses them to the stages that read them.
#pragma once

#include <vector>

#include "baton/engine/data/prefetcher.h"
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

  /// Has this item and the next ones loaded in the background. Returns whether feed() would not wait.
  bool prepare(const Program::Item& item);

 private:
  Prefetcher::Batch batch_of(const Program::Item& item);
  std::optional<Program::Item> following(const Program::Item& item, int64_t distance) const;

  const Program& program_;
  const Experiment& experiment_;
  /// By source.
  std::vector<BatchOrder> orders_;
  std::vector<std::vector<BatchOrder>> client_orders_;
  BatchOrder fill_order_;
  Prefetcher prefetcher_;
};

}  // namespace baton
