// The agent's logic and its engine, joined. The engine's thread gives each result to the logic itself, so the
// next job starts without waiting for the thread that has the sockets. That thread takes all other effects.
#pragma once

#include <mutex>

#include "baton/agent/core/logic.h"
#include "baton/agent/shell/engine.h"
#include "baton/engine/platform/doorbell.h"

namespace baton {

class Driver {
 public:
  using EngineMaker = std::function<std::unique_ptr<Engine>(Engine::Finished)>;

  Driver(Hello hello, int64_t wait_ms, const EngineMaker& make_engine);

  /// Any thread may call it. After an Exit it does nothing.
  void handle(AgentLogic::Event event);
  /// The effects so far, in order, without the jobs.
  AgentLogic::Effects take_effects();
  /// Readable when a job's result has left effects to take.
  const Doorbell& doorbell() const { return doorbell_; }
  Engine& engine() { return *engine_; }

 private:
  double start_ms_;
  Doorbell doorbell_;
  std::mutex mutex_;
  AgentLogic logic_;
  AgentLogic::Effects effects_;
  bool has_ended_ = false;
  std::unique_ptr<Engine> engine_;
};

}  // namespace baton
