// The devices that the planner may choose from.
#pragma once

#include "baton/orchestrator/experiment/experiment.h"

namespace baton {

/// A device that can take a stage.
struct Offer {
  std::string device;
  /// 0 for no limit.
  int64_t memory_bytes = 0;
  /// What was free when it joined. Until then it counts as plenty.
  int64_t disk_bytes = INT64_MAX;
};

/// The experiment's devices with its limits, as if they had all joined. Optional ones count only if all are.
std::vector<Offer> listed_offers(const Experiment& experiment);

/// The tighter of two memory limits, where 0 means none.
int64_t lower_limit(int64_t a, int64_t b);

}  // namespace baton
