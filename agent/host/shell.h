// Joins sockets, the clock and the engine's thread to the agent's logic, for one stay in a run.
#pragma once

#include "baton/agent/host/driver.h"
#include "baton/agent/host/own_metrics.h"
#include "baton/agent/host/owner_log.h"
#include "baton/agent/worker/tell.h"
#include "baton/engine/platform/sensors.h"

namespace baton {

/// How an agent's stay in a run has ended.
struct Ending {
  /// As a program's exit status.
  int status = 0;
  std::optional<Error> reason;
  /// The user has told the agent to stop.
  bool was_stopped = false;
  /// The agent has left for a pause or for another run, and will come back.
  bool was_called_away = false;
  /// How long the run lets its agents dial.
  int64_t patience_ms = 0;
  /// A job goes on in a thread of its own, so the process must not run its static destructors.
  bool is_still_working = false;
};

/// What the shell needs from the process around it.
struct Surroundings {
  /// Rings when the user wants the agent to stop.
  const Doorbell& stop;
  /// This and `calls_away` are called between heartbeats, so they must not wait for anything.
  std::function<Sensors()> sensors;
  /// Asked several times a second. Once it is true, the agent hands its stages over and leaves.
  std::function<bool(bool is_admitted)> calls_away;
  /// Each may be null.
  OwnMetrics* metrics = nullptr;
  OwnerLog* log = nullptr;
};

/// Returns when the logic exits.
Ending run_shell(Mesh& mesh, Driver& driver, const Surroundings& surroundings);

}  // namespace baton
