// One replica's part in the sums of its stage. engine/graph/shared_sums.h says how those are shared.
#pragma once

#include <map>
#include <vector>

#include "baton/agent/core/jobs.h"
#include "baton/engine/graph/deal.h"
#include "baton/engine/graph/shared_sums.h"
#include "baton/engine/memory/recycling.h"

namespace baton {

class ReplicaSums {
 public:
  ReplicaSums(const StageProgram& program, const Replicas& replicas);

  /// Takes the `partial` outputs of a task. Once it has all of a portion's bucket, its slices go to `done`.
  /// So does the key of a private step's noise, which all replicas need.
  void take(const TaskJob& job, const std::vector<Produced>& partials, TaskDone& done);
  /// With a lane's last portion, it sends the total to all replicas. Throws for a slice that does not fit.
  TaskDone run(const SumJob& job);
  /// Among the inputs of a step's last task, replaces the slices of the totals by the graph's own inputs.
  void unslice(int graph, TensorMap& inputs) const;

 private:
  struct OfGraph {
    Deal deal;
    /// By bucket.
    std::vector<SumLayout> layouts;
  };
  /// A bucket's sums may end in several passes, and the next portion may begin between those.
  struct OpenBucket {
    std::vector<Tensor> slices;
    int64_t filled = 0;
  };

  void send(const TaskJob& job, int portion, int bucket, TaskDone& done);

  int replica_;
  std::vector<OfGraph> graphs_;
  /// Of the slices of a training step.
  std::vector<RecycledSize> recycled_;
  /// By portion and bucket, for the order with this sequence number.
  std::map<std::pair<int, int>, OpenBucket> open_;
  int64_t sequence_ = -1;
  /// By bucket.
  std::map<int, SumLayout::Running> running_;
};

}  // namespace baton
