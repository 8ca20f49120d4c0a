// An agent inside the test's process, with real sockets and the real logic, whose engine the test holds up or
// ends at an exact task.
#pragma once

#include <functional>
#include "baton/agent/core/logic.h"
#include "baton/agent/worker/worker.h"
#include "baton/protocol/transport/zmq_mesh.h"

namespace baton::test {

class Puppet {
 public:
  /// What becomes of a job.
  struct Fate {
    double takes_ms = 0;
    /// Whether the agent stops dead when that time is up.
    bool halts = false;
    /// The engine never does it, as if its order had been given up first.
    bool is_void = false;
  };

  Puppet(const std::string& token, const std::string& name, DeviceLimits limits = {.threads = 1},
         const KeyPair& keys = KeyPair::generate());

  /// Returns the exit status, or nothing if it halts. Its connections stay open until it is destroyed, so it
  /// is frozen until then, and run() thaws it.
  std::optional<int> run(const std::function<Fate(const Job&)>& fate_of);

  /// All that it has handed to the transport, encoded but not yet encrypted.
  const std::string& sent() const { return sent_; }

 private:
  std::string sent_;
  Token token_;
  ZmqMesh mesh_;
  AgentLogic logic_;
  Worker worker_;
  double start_ms_;
  std::optional<Job> job_;
  double due_ms_ = 0;
};

}  // namespace baton::test
