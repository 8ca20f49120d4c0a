// The length to which each batch of one phase and source is cut, where rows end in padding.
#pragma once

#include "baton/orchestrator/experiment/experiment.h"

namespace baton {

class BatchLengths {
 public:
  /// Every batch keeps the fields' own width, which is written as 0.
  BatchLengths() = default;
  /// It follows the order in which the orchestrator, or an owner, takes the rows.
  /// A cache is filled with the training samples once, in their own order.
  BatchLengths(const Experiment& experiment, const Phase& phase, Source source, bool fills_cache = false);

  /// Those that a batch of this size may have, the longest first. A short last batch takes only that one.
  std::span<const int64_t> buckets(int64_t samples) const {
    return std::span(buckets_).first(samples == batch_size_ ? buckets_.size() : 1);
  }
  /// `number` counts the client's batches from 1. Without clients, `client` is -1.
  int64_t of(int client, int64_t number, int64_t samples) const;

 private:
  Ints buckets_ = {0};
  int64_t batch_size_ = 0;
  /// By client, and then by batch: its place among the buckets.
  std::map<int, std::vector<uint8_t>> places_;
};

}  // namespace baton
