// baton-agent: runs the stages that an orchestrator gives it.
#include <unistd.h>
#include <cstdlib>
#include <thread>
#include "baton/agent/host/agent.h"
#include "baton/agent/host/selftest.h"
#include "baton/engine/platform/descriptors.h"

namespace baton {
namespace {

/// This is how an agent behind ssh or srun learns that its orchestrator is gone, however that went.
void exit_when_input_ends() {
  std::thread([] {
    char ignored = 0;
    while (true) {
      const ssize_t count = read(STDIN_FILENO, &ignored, 1);
      const bool has_ended = count == 0 || (count < 0 && errno != EINTR);
      if (has_ended) std::_Exit(kInterruptedStatus);
    }
  }).detach();
}

int run(const Names& words) {
  if (!words.empty() && words[0] == "selftest") return selftest({words.begin() + 1, words.end()});
  const std::optional<AgentOptions> options = read_agent_flags(words);
  if (!options) return 0;
  if (options->ends_with_input) exit_when_input_ends();
  const Ending ending = Agent(*options).run(stop_signals());
  if (ending.reason) tell(ending.reason->render());
  if (ending.is_still_working) std::_Exit(ending.status);
  return ending.status;
}

}  // namespace
}  // namespace baton

int main(int argc, char** argv) {
  baton::raise_descriptor_limit();
  return baton::run_reporting_errors([&] { return baton::run({argv + 1, argv + argc}); });
}
