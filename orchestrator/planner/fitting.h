// Tunes the stages of one device to its memory. The planner's estimate is rough, so where it comes near the
// limit the stages are compiled, and counted as the agent will count them.
#pragma once

#include "baton/orchestrator/planner/deployment.h"
#include "baton/orchestrator/planner/estimator.h"
#include "baton/protocol/contracts/footprint.h"

namespace baton {

/// One of the device's stages.
struct FittedStage {
  StageProgram* schedule = nullptr;
  Estimate::Stage estimate;
  /// The segments that recomputation uses: with `estimate.lean` micro-batches in flight, and with one.
  std::array<int, 2> segments{};
};

struct FittedDevice {
  std::vector<FittedStage> stages;
  Copies copies;
  std::string backend;
  int threads = 1;
  /// 0 for none.
  int64_t limit_bytes = 0;
  /// Includes the agent's own memory.
  int64_t estimated_bytes = 0;
  /// That estimate leaves its frozen weights on its disk.
  bool is_estimated_to_stream = false;
  /// The files of its frozen weights are in its memory too.
  bool lacks_disk = false;
};

/// Sets how many micro-batches each stage has in flight, and whether it defers, recomputes or streams. It
/// gives up as little speed as it can, and throws if nothing fits. With `counts`, the bytes that it returns
/// are never estimates.
Forecast::Load fit_device(const FittedDevice& device, const OptimizerGroups& optimizers, bool counts);

}  // namespace baton
