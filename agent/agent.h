// An agent from its start to its end: it joins runs, rests when its owner's rules say so, and comes back.
#pragma once

#include <cmath>
#include "baton/agent/options.h"
#include "baton/agent/shell.h"
#include "baton/protocol/keys.h"

namespace baton {

class Agent {
 public:
  /// Throws if it cannot start.
  explicit Agent(AgentOptions options);

  /// Reports on standard error. The first ring of `stop` hands its stages over and ends it, and a second ends
  /// it at once.
  Ending run(const Doorbell& stop);

 private:
  std::string token_text() const;
  const Sensors& sensors();
  /// These return false if it was stopped meanwhile.
  bool rest(const Doorbell& stop);
  bool await_next_run(const Doorbell& stop, const Ending& last);
  Ending take_part(const Doorbell& stop, int64_t wait_ms);

  AgentOptions options_;
  KeyPair keys_;
  Sensors sensors_;
  double sensed_ms_ = -INFINITY;
  PowerPolicy power_policy_;
  std::optional<OwnMetrics> metrics_;
  /// What it last joined with, or tried to.
  std::string token_;
  std::string last_failure_;
};

}  // namespace baton
