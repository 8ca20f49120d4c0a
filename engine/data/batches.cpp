#include "baton/engine/data/batches.h"

#include <numeric>

#include "baton/engine/base/random.h"

namespace baton {

std::span<const int64_t> BatchOrder::rows(int64_t step) {
  if (const int64_t epoch = batching_.epoch_of(step); std::exchange(epoch_, epoch) != epoch) {
    if (shuffle_) {
      order_ = RandomStream(seed_, "shuffle", epoch).permutation(batching_.samples);
    } else {
      order_.resize(batching_.samples);
      std::iota(order_.begin(), order_.end(), 0);
    }
  }
  return std::span(order_).subspan(batching_.first_sample(step), batching_.size_of(step));
}

}  // namespace baton
