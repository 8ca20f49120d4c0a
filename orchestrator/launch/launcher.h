// How the agent of a device is started: here, through ssh, or by Slurm.
#pragma once

#include "baton/orchestrator/experiment/experiment.h"
#include "baton/protocol/transport/address.h"

namespace baton {

/// What agents need to find a run.
struct Rendezvous {
  std::filesystem::path folder;
  std::filesystem::path token_file;
  Address listening;
  /// As Listening has it.
  std::filesystem::path agent_program;
};

struct Launch {
  /// The command runs for as long as the agent does.
  Names command;
  /// For the command's standard input, which then stays open unless it is a script.
  std::string input;
  bool is_script = false;
  /// The prefixes of the environment variables that the command must not inherit.
  Names hidden_variables;
  /// The machine that ssh logs in to, without a user's name. Empty for other launchers.
  std::string ssh_host;
  /// Ends what the command leaves behind when it is killed. Usually empty.
  Names cancel;
  /// What to check if the command fails.
  std::string remedy;
};

/// For a device that Baton launches. No command line holds the token.
Launch launch_of(const Experiment& experiment, const Device& device, const Rendezvous& run);
/// Tells a local agent which pictures the orchestrator has checked, through a file in the agent's state
/// folder. If that fails, the agent checks them itself.
void hand_over_checked_pictures(const Device& device, const Rendezvous& run);
/// For a device that joins by hand: what its user types.
std::string join_instruction(const Device& device, const Rendezvous& run, bool owns_data);
/// Empty unless the run listens where some of its devices may not reach it.
std::string listening_advice(const Experiment& experiment, const Rendezvous& run);

}  // namespace baton
