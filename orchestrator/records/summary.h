// summary.json, and the parts of it that the logs have too. docs/commands.md describes its keys.
#pragma once

#include "baton/orchestrator/records/final_models.h"
#include "baton/orchestrator/records/run_log.h"
#include "baton/orchestrator/records/run_status.h"

namespace baton {

inline constexpr int kRunFolderVersion = 1;

/// Its single figures, and `with_classes` those of each class too.
Json to_json(const Scores& scores, bool with_classes = false);
/// A list with the name and the figures of each class.
Json classes_json(const Scores& scores);
/// For each score, over the clients: the lowest, the 10th, 50th and 90th percentile, and the highest.
Json spread_json(const EvaluationReport& report);
/// The first student's scores, and with several models those of each.
Json evaluation_json(const EvaluationReport& report);
/// After this step.
Json privacy_json(const DifferentialPrivacy& dp, double epsilon);
Json stages_json(const Model& model, const Placement& placement);

/// The keys that every summary has: how the run has ended, and after which step.
Json brief_summary(const Outcome& outcome, const RunStatus& status);
/// Adds what is known once the experiment is read. `validation` is the evaluation of the final weights, or
/// null.
void complete_summary(const Experiment& experiment, const RunStatus& status,
                      const std::vector<FinalModel>& models, Json validation, Json& summary);

}  // namespace baton
