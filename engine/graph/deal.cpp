#include "baton/engine/graph/deal.h"

#include <algorithm>

#include "baton/engine/graph/accumulation_order.h"

namespace baton {

// Each group goes to the replica that would be done with it first. So the replicas take turns, which keeps a
// pipeline's other stages fed in order.
Deal::Deal(const std::vector<Lane>& lanes, const Ints& speeds) {
  Ints taken(std::max<size_t>(1, speeds.size()));
  int first = 0;
  for (int lane = 0; lane < std::ssize(lanes); ++lane) {
    const int end = first + lanes[lane].micro_batches;
    const auto size = static_cast<int>(accumulation_group(lanes[lane].micro_batches));
    while (first < end) {
      const int count = std::min(size, end - first);
      int best = 0;
      for (int other = 1; other < std::ssize(speeds); ++other) {
        if ((taken[other] + count) * speeds[best] < (taken[best] + count) * speeds[other]) best = other;
      }
      groups_.push_back({.lane = lane, .first = first, .count = count, .replica = best});
      taken[best] += count;
      first += count;
    }
  }
}

int Deal::group_of(int micro_batch) const {
  return static_cast<int>(std::ranges::upper_bound(groups_, micro_batch, {}, &Group::first) -
                          groups_.begin()) -
         1;
}

std::vector<int> Deal::micro_batches_of(int replica) const {
  std::vector<int> own;
  for (const Group& group : groups_) {
    for (int place = 0; group.replica == replica && place < group.count; ++place)
      own.push_back(group.first + place);
  }
  return own;
}

}  // namespace baton
