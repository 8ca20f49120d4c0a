#include "baton/orchestrator/cli/commands.h"
#include "baton/engine/formats/file.h"
#include "baton/orchestrator/planner/custody.h"
#include "baton/orchestrator/telemetry/run_folder.h"

namespace baton {

Experiment ExperimentArguments::load(const AskOwner& ask) const {
  Experiment experiment = load_experiment(file, overrides, ask);
  for (const Warning& warning : experiment.warnings) fmt::print(stderr, "{}\n", warning.render());
  return experiment;
}

void report_custody(const Program& program) {
  std::vector<Warning> warnings;
  check_custody(program, warnings);
  for (const Warning& warning : warnings) fmt::print(stderr, "{}\n", warning.render());
}

void require_run(const std::filesystem::path& folder) {
  if (!RunFolder::holds_a_run(folder))
    throw error(Code::usage, "{} holds no run", folder.string()).hint("name the --out folder of a run");
}

void check_output(const std::filesystem::path& output, const std::vector<std::filesystem::path>& inputs) {
  std::error_code ignored;
  for (const std::filesystem::path& input : inputs) {
    if (!std::filesystem::equivalent(input, output, ignored)) continue;
    throw error(Code::usage, "writing {} would replace a file that this command needs", output.string())
        .hint("choose another --output");
  }
  if (std::filesystem::is_directory(output, ignored))
    throw error(Code::usage, "--output needs a file's name, but {} is a folder", output.string());
  if (!output.parent_path().empty()) make_folder(output.parent_path());
}

}  // namespace baton
