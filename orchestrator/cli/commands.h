// The commands of `baton`. Each returns its exit status or throws an Error.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "baton/orchestrator/cli/session.h"
#include "baton/orchestrator/experiment/experiment.h"
#include "baton/orchestrator/experiment/trained.h"
#include "baton/orchestrator/planner/program.h"
#include "baton/orchestrator/telemetry/run_files.h"
#include "baton/protocol/address.h"

namespace baton {

struct ExperimentArguments {
  std::filesystem::path file;
  Names overrides;

  /// Prints the experiment's warnings on standard error.
  Experiment load(const AskOwner& ask = {}) const;
};

/// Throws if the placement would send what must stay, and prints any warnings about it.
void report_custody(const Program& program);

struct RunArguments {
  ExperimentArguments experiment;
  std::filesystem::path out;
  bool resume = false;
  Listening listening;
  std::optional<Address> metrics;
  bool profiles = false;
  bool traces = false;
};

struct SweepArguments {
  /// What its runs share. `out` is the sweep's folder.
  RunArguments common;
  Names variations;
};

struct ReportArguments {
  std::vector<std::filesystem::path> folders;
  std::filesystem::path output;
};

struct PlanArguments {
  ExperimentArguments experiment;
  Listening listening;
  bool json = false;
};

struct EvalArguments {
  TrainedRun run;
  Names overrides;
  bool json = false;
  Listening listening;
};

struct PredictArguments {
  /// Its folder may be an ONNX file instead.
  TrainedRun source;
  /// One file here, or DEVICE=FILE for each owner.
  Names inputs;
  std::filesystem::path output;
  /// A folder for the pictures with their boxes, or empty.
  std::filesystem::path drawings;
  double least_score = 0.5;
  int64_t batch_size = 64;
  Listening listening;
};

struct ExportArguments {
  TrainedRun run;
  std::filesystem::path output;
};

/// Throws if the folder holds no run.
void require_run(const std::filesystem::path& folder);

int status_command(const std::filesystem::path& folder, bool json);
int release_command(const std::filesystem::path& folder, const std::string& device);
int eval_command(const EvalArguments& arguments);
int predict_command(const PredictArguments& arguments);
int export_command(const ExportArguments& arguments);
int run_command(const RunArguments& arguments);
int sweep_command(const SweepArguments& arguments);
int report_command(const ReportArguments& arguments);
int check_command(const ExperimentArguments& arguments);
int plan_command(const PlanArguments& arguments);

}  // namespace baton
