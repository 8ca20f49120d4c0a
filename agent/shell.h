// Joins sockets, the clock and the engine's thread to the agent's logic, for one stay in a run.
#pragma once

#include "baton/agent/driver.h"
#include "baton/agent/own_metrics.h"
#include "baton/agent/tell.h"
#include "baton/engine/platform/sensors.h"

namespace baton {

struct Ending {
  /// As a program's exit status.
  int status = 0;
  std::optional<Error> reason;
  /// Why it left, if the run did not end.
  bool was_stopped = false;
  bool was_called_away = false;
  /// How long the run lets its agents dial.
  int64_t patience_ms = 0;
  /// A job goes on in a thread of its own, so the process must not run its static destructors.
  bool is_still_working = false;
};

struct Surroundings {
  const Doorbell& stop;
  /// This and `calls_away` are called between heartbeats, so they must not wait for anything.
  std::function<Sensors()> sensors;
  /// Asked several times a second. Once it is true, the agent hands its stages over and leaves.
  std::function<bool(bool is_admitted)> calls_away;
  /// May be null.
  OwnMetrics* metrics = nullptr;
};

Ending run_shell(Mesh& mesh, Driver& driver, const Surroundings& surroundings);

}  // namespace baton
