// The sums over a step's micro-batches, where a stage runs on several devices: its gradients, its running
// statistics and its metrics.
//
// A lane's sums are divided into buckets, in the order in which its passes complete them. Those of a bucket
// are laid end to end, and cut into one slice for each replica. Whoever has completed a bucket for a portion
// of the Deal sends each slice to that slice's replica. That one adds the portions in their order, and sends
// the total to all. So every sum has the bits that one device would give it, and most buckets have their
// totals before the backward pass has ended.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "baton/engine/graph/deal.h"
#include "baton/engine/graph/slicing.h"

namespace baton {

/// A replica's form of a stage's graph. Each Accumulate sums one portion, and is a `partial` output. What
/// read it reads an input of the same name instead, which is the total.
Graph share_sums(Graph graph);

/// The names under which the slices travel.
std::string partial_slice_name(int portion, int bucket);
std::string total_slice_name(int bucket, int replica);

/// The sums of one bucket of such a graph. It is the same however a replica has rescheduled that.
class SumLayout {
 public:
  struct Sum {
    std::string name;
    Shape shape;
    float decay = 1;
    int64_t first = 0;
    int64_t end = 0;
  };

  /// By bucket.
  static std::vector<SumLayout> all_of(const Graph& graph, int replicas);

  /// About the size of the last bucket, for a lane's sums of this size.
  static double least_bucket_bytes(double all_bytes);

  int lane() const { return lane_; }
  const std::vector<Sum>& sums() const { return sums_; }
  /// One slice for each replica.
  const Slicing& slicing() const { return slicing_; }

  /// One replica's slice of the sums so far.
  struct Running {
    Tensor total;
    /// Of the group that is under way.
    Tensor group;
  };
  /// Adds this replica's slice of the lane's next portion. It may write over that.
  void add(int replica, const Deal::Portion& portion, const Tensor& slice, Running& running) const;

 private:
  SumLayout(int lane, int replicas) : lane_(lane), slicing_{.slices = replicas} {}

  /// Adds the sums of so many micro-batches to those before them.
  void add_later(int replica, const Tensor& earlier, const Tensor& later, int micro_batches) const;

  std::vector<Sum> sums_;
  int lane_;
  Slicing slicing_;
};

}  // namespace baton
