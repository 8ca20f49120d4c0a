#include "baton/orchestrator/cli/commands.h"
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

}  // namespace baton
