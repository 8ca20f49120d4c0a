// Scoring a finished run's model on the test data.
#pragma once

#include "baton/orchestrator/experiment/trained.h"
#include "baton/orchestrator/launch/identity.h"
#include "baton/orchestrator/records/run_log.h"
#include "baton/orchestrator/run/observer.h"
#include "baton/orchestrator/run/stop_source.h"

namespace baton {

struct EvaluationOptions {
  TrainedRun run;
  /// Changes to the run's experiment, such as other test data.
  Names overrides;
  Listening listening;
  /// As the run had them.
  Supplies supplies;
};

struct Evaluation {
  std::string model;
  Scores scores;
  int64_t samples = 0;
  /// The validation data, if the run has no test data.
  Source source = kTest;
  /// As in an EvaluationReport.
  Names missing_clients;
};

/// As `baton eval --json` prints it.
Json to_json(const Evaluation& evaluation);

/// It runs as one stage in this process, unless data or weights stayed on devices. Throws its failure, or
/// Cancelled.
Evaluation evaluate_run(const EvaluationOptions& options, Observer& observer, const StopSource& stop);

}  // namespace baton
