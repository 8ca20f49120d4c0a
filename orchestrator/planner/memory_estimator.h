// The memory in an Estimate: how many micro-batches each stage holds, and what a device gives up to fit.
#pragma once

#include <cmath>

#include "baton/orchestrator/planner/estimate.h"
#include "baton/orchestrator/planner/stage_sizes.h"

namespace baton {

/// What decides how much of a device its stages take.
struct DeviceRoom {
  /// What is left for them; infinite for no limit.
  double bytes = INFINITY;
  /// Of each stage, where it serves several clients at once.
  double copies = 1;
  /// It holds all its weights, and in float32.
  bool is_gpu = false;
  /// Its files are in its memory, as a tab's are.
  bool lacks_disk = false;
};

struct TimedStages {
  std::span<const Slice> slices;
  std::span<const StageTiming> timings;
};

class MemoryEstimator {
 public:
  /// The costs must outlive it.
  MemoryEstimator(const Costs& costs, int micro_batches);

  const StageSizes& sizes() const { return sizes_; }

  /// Fills in the estimate's stages. The busiest link takes so long in each step.
  void choose_in_flight(TimedStages stages, double slowest_wire_s, Estimate& estimate) const;
  /// After that: finds the least thrift with which a device fits, or else adds to the estimate's excess.
  void fit(TimedStages stages, int device, const DeviceRoom& room, Estimate& estimate) const;

 private:
  /// Sets the device's bytes by its `thrift` and `streams_frozen`, and returns whether they fit.
  bool count_bytes(TimedStages stages, int device, const DeviceRoom& room, Estimate& estimate) const;

  const Costs& costs_;
  int micro_batches_;
  double lanes_;
  StageSizes sizes_;
};

}  // namespace baton
