// Takes the samples of each batch from an owner's data, and cuts them into the inputs of the stages.
#pragma once

#include "baton/engine/data/data_block.h"
#include "baton/engine/data/prefetcher.h"
#include "baton/engine/samples/batches.h"
#include "baton/protocol/messages/messages.h"

namespace baton {

/// Lives for one plan.
class BatchFeeder {
 public:
  /// The plan must have a feeding. The data must outlive the feeder.
  BatchFeeder(const DataBlock& data, const Plan& plan);

  struct Batch {
    std::vector<TensorValue> tensors;
    /// By metric: how many items count for each loss term whose labels are here.
    std::map<std::string, double> counts;
  };
  /// For an order whose work is a RunBatch.
  Batch feed(const Order& order);

 private:
  int64_t samples_of(Source source) const;
  Prefetcher::Batch choose_rows(Source source, int64_t number);

  const DataBlock& data_;
  Feeding feeding_;
  std::vector<std::vector<Lane>> lanes_;  ///< by graph
  std::vector<BatchOrder> orders_;        ///< by source
  /// One thread, since it works beside the engine's.
  Prefetcher prefetcher_{1};
};

}  // namespace baton
