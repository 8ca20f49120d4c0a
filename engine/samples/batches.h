// Which samples each step trains on. It is a function of the seed and the step, so there is no position to
// store.
#pragma once

#include <span>

#include "baton/engine/samples/picture_steps.h"

namespace baton {

/// How a data set divides into batches. The last batch of an epoch may be short; no sample is dropped.
struct Batching {
  int64_t samples = 0;
  int64_t batch_size = 1;

  int64_t steps_per_epoch() const { return ceil_div(samples, batch_size); }
  /// Steps and epochs count from 1.
  int64_t epoch_of(int64_t step) const { return ((step - 1) / steps_per_epoch()) + 1; }
  int64_t first_sample(int64_t step) const { return (step - 1) % steps_per_epoch() * batch_size; }
  int64_t size_of(int64_t step) const { return std::min(batch_size, samples - first_sample(step)); }
};

class BatchOrder {
 public:
  BatchOrder(Batching batching, bool shuffle, uint64_t seed)
      : batching_(batching), shuffle_(shuffle), seed_(seed) {}

  /// Valid until the next call.
  std::span<const int64_t> rows(int64_t step);
  Draw draw(int64_t step) const { return {seed_, batching_.epoch_of(step)}; }

 private:
  Batching batching_;
  bool shuffle_;
  uint64_t seed_;
  /// Two epochs and their orders, since loading looks ahead across an epoch's end.
  std::array<std::pair<int64_t, Ints>, 2> orders_;
};

}  // namespace baton
