// `baton run`: a new run, or one that goes on.
#include "baton/engine/platform/doorbell.h"
#include "baton/orchestrator/cli/commands.h"
#include "baton/orchestrator/cli/display.h"

namespace baton {

int run_command(const TrainingOptions& options) {
  Display display;
  const TrainingResult result = train(options, display, signalled_stop());
  display.finish(result, options.profiles);
  const Outcome& outcome = result.outcome;
  if (outcome.failure) {
    std::fputs((outcome.failure->render() + "\n").c_str(), stderr);
    // Once a step is done, the fault is not one of usage, whatever its code.
    return result.status.last_step.step > 0 ? 1 : exit_status(outcome.failure->code());
  }
  return outcome.status == Outcome::Status::interrupted ? kInterruptedStatus : 0;
}

}  // namespace baton
