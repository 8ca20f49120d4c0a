#include "baton/orchestrator/cli/commands.h"

namespace baton {

Experiment ExperimentArguments::load() const {
  Experiment experiment = load_experiment(file, overrides);
  for (const Warning& warning : experiment.warnings) fmt::print(stderr, "{}\n", warning.render());
  return experiment;
}

}  // namespace baton
