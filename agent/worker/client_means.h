// One client's part in the means that the clients of data_parallel take among themselves.
// protocol/contracts/mean_layout.h says how those are shared.
#pragma once

#include "baton/agent/worker/stage_copy.h"
#include "baton/engine/memory/recycling.h"
#include "baton/protocol/contracts/mean_layout.h"

namespace baton {

class ClientMeans {
 public:
  explicit ClientMeans(const Plan& plan);

  /// A slice that does not fit counts as zeros. Its sender is reported, so that mean is never applied.
  TaskDone run(const MeanJob& job, StageCopy& copy);
  /// Whether this weight's change is among those that are shared.
  bool has(const std::string& name) const;
  /// The stages have the changes of a new batch.
  void begin_step() { sparse_gradients_.clear(); }
  /// A stage's part of the last mean. It is valid until the next.
  TensorMap take_mean(int stage);

 private:
  void cut(const MeanJob& job, StageCopy& copy, TaskDone& done);
  void average(const MeanJob& job, TaskDone& done);
  void hold(const MeanJob& job, TaskDone& done);
  Tensor offered(StageCopy& copy, int kind, const MeanLayout::Change& change);
  void send(const MeanJob& job, int to, const std::string& name, const Tensor& slice, TaskDone& done);

  Packing exchange_;
  MeanLayouts layouts_;
  /// Of the slices among the latest order's clients.
  std::vector<RecycledSize> recycled_;
  /// Packed. Packing moves the residuals on, so it is done once for a step, however often that is averaged.
  TensorMap sparse_gradients_;
  StageTensors means_;
  /// The stages whose part of those has not been taken.
  std::set<int> held_;
  int64_t sent_bytes_ = 0;
};

}  // namespace baton
