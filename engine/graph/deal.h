// Which replica of a stage takes which micro-batches. Each takes whole groups of accumulation_order.h, so
// that it can sum them by itself. Every party works the deal out alike, from the lanes and the replicas'
// speeds.
#pragma once

#include <vector>

#include "baton/engine/graph/graph.h"

namespace baton {

class Deal {
 public:
  /// The speed of a stage's fastest replica.
  static constexpr int64_t kTopSpeed = 1000;

  struct Group {
    int lane = 0;
    /// Among the step's micro-batches.
    int first = 0;
    int count = 0;
    int replica = 0;
  };

  /// The speeds are from 1 to kTopSpeed. Without any, there is one replica.
  explicit Deal(const std::vector<Lane>& lanes, const Ints& speeds = {});
  Deal() = default;

  /// In the order in which their sums are added.
  const std::vector<Group>& groups() const { return groups_; }
  /// The index of the group that has it.
  int group_of(int micro_batch) const;
  int replica_of(int micro_batch) const { return groups_.at(group_of(micro_batch)).replica; }
  /// In order.
  std::vector<int> micro_batches_of(int replica) const;

 private:
  std::vector<Group> groups_;
};

}  // namespace baton
