// An agent from its start to its end: it joins runs, pauses when its owner's rules say so, and comes back.
#pragma once

#include <cmath>
#include "baton/agent/host/options.h"
#include "baton/agent/host/own_metrics.h"
#include "baton/agent/shell/shell.h"
#include "baton/protocol/transport/keys.h"

namespace baton {

class Agent {
 public:
  /// Throws if it cannot start.
  explicit Agent(AgentOptions options);

  /// Reports on standard error. The first ring of `stop` hands its stages over and ends it, and a second ends
  /// it at once.
  Ending run(const Doorbell& stop);
  /// From now on this value stands for the system's. Any thread may call it.
  void set_sensor(const std::string& name, double value);

 private:
  /// Nothing for a service whose token file cannot be read yet.
  std::optional<std::string> token_text() const;
  void prefer_fast_cores();
  /// At most a second old.
  const Sensors& sensors();
  Sensors read_all_sensors();
  /// These two return false if the agent was stopped meanwhile.
  bool pause_while_needed(const Doorbell& stop);
  bool await_next_run(const Doorbell& stop, const Ending& last);
  /// One stay in a run.
  Ending take_part(const Doorbell& stop, int64_t wait_ms);
  std::unique_ptr<Mesh> open_mesh(const Token& token, const Spool& spool) const;
  Ending run_shell(Mesh& mesh, Driver& driver, const Doorbell& stop, OwnerLog* log);

  AgentOptions options_;
  /// Guards the given sensors among the options.
  std::mutex given_mutex_;
  KeyPair keys_;
  Sensors sensors_;
  double sensed_ms_ = -INFINITY;
  PowerPolicy power_policy_;
  std::optional<OwnMetrics> metrics_;
  /// The token that the agent last joined with, or tried to.
  std::optional<std::string> token_;
  /// Why the last stay of a service failed, if it did.
  std::optional<std::string> last_failure_;
};

}  // namespace baton
