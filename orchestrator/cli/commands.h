// The commands of `baton`. Each makes a call of orchestrator/run and prints what comes of it. It returns its
// exit status or throws an Error.
#pragma once

#include <filesystem>
#include <optional>

#include "baton/orchestrator/run/audit.h"
#include "baton/orchestrator/run/evaluate.h"
#include "baton/orchestrator/run/export.h"
#include "baton/orchestrator/run/generate.h"
#include "baton/orchestrator/run/predict.h"
#include "baton/orchestrator/run/train.h"
#include "baton/orchestrator/run/verify.h"

namespace baton {

struct SweepArguments {
  /// What its runs share. The folder is the sweep's.
  TrainingOptions common;
  Names variations;
};

struct ReportArguments {
  std::vector<std::filesystem::path> folders;
  std::filesystem::path output;
};

struct PlanArguments {
  ExperimentFile experiment;
  Listening listening;
  bool json = false;
};

int run_command(const TrainingOptions& options);
int eval_command(const EvaluationOptions& options, bool json);
int predict_command(const PredictionOptions& options);
int generate_command(GenerationOptions options, bool json);
int export_command(ExportOptions options);
int verify_command(const VerificationOptions& options);
int audit_command(const AuditOptions& options, bool json);
int check_command(const ExperimentFile& file, bool json);
int plan_command(const PlanArguments& arguments);
int sweep_command(const SweepArguments& arguments);
int report_command(const ReportArguments& arguments);
int status_command(const std::filesystem::path& folder, bool json);
int invite_command(const std::filesystem::path& folder, const std::string& device);
int revoke_command(const std::filesystem::path& folder, const std::string& device);
int release_command(const std::filesystem::path& folder, const std::string& device);

/// For `check`. It prints nothing unless the data is `chat`, and on this machine.
void print_chat_sample(const Experiment& experiment);

}  // namespace baton
