// `baton verify`.
#include "baton/orchestrator/cli/commands.h"
#include "baton/orchestrator/cli/console.h"

namespace baton {

int verify_command(const VerificationOptions& options) {
  QuietConsole console;
  const Verification found = verify_run(options, console, signalled_stop());
  if (!found.difference) {
    fmt::print("Steps {} to {} give the same bits here{}.\n", found.first_step, found.last_step,
               found.has_compared_weights ? ", and so does the last checkpoint" : "");
    return 0;
  }
  const Difference& difference = *found.difference;
  fmt::print("Step {} is the first that differs here, in {}.\n", difference.step, difference.tensor);
  if (!difference.device.empty())
    fmt::print("{} '{}' computed it.\n", difference.is_group ? "A device of the group" : "The device",
               difference.device);
  if (!found.inexact_because.empty())
    fmt::print("That need be no fault, because {}.\n", found.inexact_because);
  return 1;
}

}  // namespace baton
