// Scores, models and profiles as lines of text.
#pragma once

#include "baton/orchestrator/records/final_models.h"
#include "baton/orchestrator/records/run_status.h"

namespace baton {

/// "test accuracy 91.20%, test loss 0.2400".
std::string describe(const Scores& scores, Source source = kTest);
/// Each class's figures, and the confusion matrix if it is small. Empty for a model without classes.
Names class_table(const Scores& scores);
/// The scores of each client or, with many, how they spread. Empty without clients.
Names client_table(const EvaluationReport& evaluation);
/// A teacher beside its students.
Names model_table(const std::vector<FinalModel>& models, const std::optional<EvaluationReport>& evaluation);
/// A table for each device, from the text of profile.json.
Names profile_tables(const std::string& text);

}  // namespace baton
