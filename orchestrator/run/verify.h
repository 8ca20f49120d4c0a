// Replaying a run's steps on this machine, to see whether its devices computed the right bits.
#pragma once

#include <filesystem>
#include <optional>

#include "baton/orchestrator/run/observer.h"
#include "baton/orchestrator/run/stop_source.h"

namespace baton {

struct VerificationOptions {
  std::filesystem::path folder;
  /// Otherwise it begins at the older of the run's two checkpoints, or at the start if there is no such.
  bool from_start = false;
  /// The most steps to replay; 0 for all that the run has done.
  int64_t steps = 0;
};

struct Difference {
  int64_t step = 0;
  /// In words, such as "the gradient of 'net.conv1.weight'".
  std::string tensor;
  /// The device that computed it in the run. Empty if that is not known.
  std::string device;
  /// It names the group of the clients, and any of them may be the one.
  bool is_group = false;
};

struct Verification {
  int64_t first_step = 0;
  int64_t last_step = 0;
  /// The replay has passed the run's newest checkpoint, and was compared with that too.
  bool has_compared_weights = false;
  /// The first, if there is any. Nothing before it differs, so its device got the right inputs.
  std::optional<Difference> difference;
  /// Why a replay may differ from a sound run. Empty if it cannot.
  std::string inexact_because;
};

/// The stages run in local agents with the back end `cpu`. The run's folder is only read. Throws if the run
/// cannot be replayed here, and Cancelled for a stop request.
Verification verify_run(const VerificationOptions& options, Observer& observer, const StopSource& stop);

}  // namespace baton
