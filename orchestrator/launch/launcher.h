// How the agent of a device is started: here, through ssh, or by Slurm.
#pragma once

#include "baton/orchestrator/experiment/experiment.h"
#include "baton/protocol/address.h"

namespace baton {

/// What agents need to find a run.
struct Rendezvous {
  std::filesystem::path folder;
  std::filesystem::path token_file;
  Address listening;
};

struct Launch {
  /// It runs for as long as the agent does.
  Names command;
  /// For its standard input, which then stays open unless it is a script.
  std::string input;
  bool is_script = false;
  /// Ends what the command leaves behind when it is killed. Usually empty.
  Names cancel;
  /// What to check if it fails.
  std::string remedy;
};

/// For a device that Baton launches. No command line holds the token.
Launch launch_of(const Experiment& experiment, const Device& device, const Rendezvous& run);
/// For one that joins by hand: what its user types.
std::string join_instruction(const Device& device, const Rendezvous& run, bool owns_data);
/// Empty unless the run listens where some of its devices may not reach it.
std::string listening_advice(const Experiment& experiment, const Rendezvous& run);

}  // namespace baton
