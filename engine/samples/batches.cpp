#include "baton/engine/samples/batches.h"

#include <numeric>

#include "baton/engine/base/random.h"

namespace baton {

std::span<const int64_t> BatchOrder::rows(int64_t step) {
  const int64_t epoch = batching_.epoch_of(step);
  auto& [known, order] = orders_.at(epoch % 2);
  if (std::exchange(known, epoch) != epoch) {
    if (shuffle_) {
      order = RandomStream(seed_, "shuffle", epoch).permutation(batching_.samples);
    } else {
      order.resize(batching_.samples);
      std::iota(order.begin(), order.end(), 0);
    }
  }
  return std::span(order).subspan(batching_.first_sample(step), batching_.size_of(step));
}

}  // namespace baton
