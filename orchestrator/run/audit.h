// Auditing a run on the machine that has its data.
#pragma once

#include <nlohmann/json.hpp>

#include "baton/orchestrator/experiment/trained.h"
#include "baton/orchestrator/records/run_log.h"
#include "baton/orchestrator/run/observer.h"
#include "baton/orchestrator/run/stop_source.h"

namespace baton {

struct AuditOptions {
  TrainedRun run;
  /// Changes to the run's experiment, such as where its data is on this machine.
  Names overrides;
  /// The shares with the weights that stayed on their devices.
  std::vector<std::filesystem::path> kept_shares;
  /// As in an AuditRequest.
  Names layers;
  int64_t most_samples = 6000;
};

struct AuditResult {
  /// They hold no sample.
  Json figures;
  /// It holds some, and only its owner can read it.
  std::filesystem::path report;
};

/// It starts no agent, and sends nothing.
AuditResult audit_run(const AuditOptions& options, Observer& observer, const StopSource& stop);

}  // namespace baton
