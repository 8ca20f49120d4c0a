// Joins sockets, the clock and the engine to the agent's logic, for one stay in a run.
#pragma once

#include "baton/agent/core/round_trips.h"
#include "baton/agent/shell/driver.h"
#include "baton/agent/shell/line_printer.h"
#include "baton/agent/shell/owner_log.h"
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
  /// May be null.
  OwnerLog* log = nullptr;
  /// For whoever shows what the agent does. The usage comes several times a second, unless that is empty.
  std::function<void(const Usage&, bool is_admitted)> on_usage;
  std::function<void(const Message&)> on_sent = [](const Message&) {};
  std::function<void(const Standing&)> on_standing = [](const Standing&) {};
};

class Shell {
 public:
  /// The references must outlive it.
  Shell(Mesh& mesh, Driver& driver, Surroundings surroundings)
      : mesh_(mesh), driver_(driver), engine_(driver.engine()), surroundings_(std::move(surroundings)) {}

  /// Waits in the mesh for a moment, and handles what has happened.
  void turn();
  /// Set once the logic has exited.
  std::optional<Ending> ending() const { return has_ended_ ? std::optional(ending_) : std::nullopt; }

 private:
  void take_events();
  bool is_for_the_shell(const MeshEvent& event);
  void take_signal();
  void handle(AgentLogic::Event event);
  void carry_out(AgentLogic::Effect& effect);
  void emulate(const Emulation& emulation);
  void end(const AgentLogic::Exit& exit);
  Usage usage() const;
  void check_surroundings();
  void transmit(AgentLogic::Send& send);
  void send_pings(const Envelope& heartbeat);

  Mesh& mesh_;
  Driver& driver_;
  Engine& engine_;
  const Surroundings surroundings_;
  double next_check_ms_ = 0;
  bool is_admitted_ = false;
  RoundTrips round_trips_;
  bool has_redialled_ = false;
  bool has_ended_ = false;
  Ending ending_;
  LinePrinter printer_{tell};
};

}  // namespace baton
