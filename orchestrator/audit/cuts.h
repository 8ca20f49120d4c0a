// Measures what the cuts of a trained model reveal of its samples. docs/privacy.md has the method.
#pragma once

#include "baton/orchestrator/experiment/experiment.h"
#include "baton/orchestrator/records/run_log.h"

namespace baton {

inline constexpr int kAuditVersion = 1;

struct AuditRequest {
  std::string model;
  /// The layers after which to cut, beside the placement's. If there are none, it chooses some.
  Names layers;
  int64_t most_samples = 6000;
  /// Called before each batch. It may throw, to cancel.
  std::function<void()> before_each_batch = [] {};
};

/// The last phase's objective must have the values of all its fields. Each input's entry has `examples`,
/// which hold samples, and the rest is summary figures.
Json audit_cuts(const Experiment& experiment, const AuditRequest& request);

}  // namespace baton
