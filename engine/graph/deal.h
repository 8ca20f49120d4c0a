// Which replica of a stage takes which micro-batches. A replica can sum a whole group of accumulation_order.h
// by itself, and then sends its sums once. So groups stay whole, unless that would leave the replicas too
// unequal. Every party works the deal out alike, from the lanes and the replicas' speeds.
#pragma once

#include <vector>

#include "baton/engine/graph/graph.h"

namespace baton {

class Deal {
 public:
  /// The speed of a stage's fastest replica.
  static constexpr int64_t kTopSpeed = 1000;

  /// Micro-batches that one replica sums by itself: a group, the first few of one, or a single later one.
  struct Portion {
    int lane = 0;
    /// Among the step's micro-batches.
    int first = 0;
    int count = 0;
    int replica = 0;
    /// Those of its group.
    int group_first = 0;
    int group_count = 0;

    int end() const { return first + count; }
    bool begins_group() const { return first == group_first; }
    bool ends_group() const { return end() == group_first + group_count; }
  };

  /// The speeds are from 1 to kTopSpeed. Without any, there is one replica.
  explicit Deal(const std::vector<Lane>& lanes, const Ints& speeds = {});
  Deal() = default;

  /// In the order in which their sums are added.
  const std::vector<Portion>& portions() const { return portions_; }
  /// Of the portion that has it.
  int index_of(int micro_batch) const;
  const Portion& portion_of(int micro_batch) const { return portions_.at(index_of(micro_batch)); }
  /// In order.
  std::vector<int> micro_batches_of(int replica) const;

 private:
  void add(const Portion& portion);

  std::vector<Portion> portions_;
};

}  // namespace baton
