#include "baton/agent/host/shell.h"

#include "baton/agent/core/round_trips.h"
#include "baton/agent/host/line_printer.h"
#include "baton/engine/base/overloaded.h"
#include "baton/engine/platform/system.h"
#include "baton/protocol/transport/link.h"

namespace baton {
namespace {

constexpr double kTickMs = 20;

class Shell {
 public:
  Shell(Mesh& mesh, Driver& driver, const Surroundings& surroundings)
      : mesh_(mesh),
        driver_(driver),
        engine_(driver.engine()),
        surroundings_(surroundings),
        metrics_(surroundings.metrics) {}

  Ending run() {
    while (!has_ended_) {
      try {
        turn();
      } catch (const StorageError& failure) {
        handle(AgentLogic::StorageFailed{failure});
      }
    }
    if (surroundings_.log != nullptr) surroundings_.log->write_counts();
    return ending_;
  }

 private:
  void turn() {
    const Doorbell& signals = surroundings_.stop;
    std::vector<MeshEvent> events =
        mesh_.poll({driver_.doorbell().descriptor(), signals.descriptor()}, kTickMs);
    driver_.doorbell().answer();
    has_redialled_ = false;
    for (MeshEvent& event : events) {
      // The remaining events are of connections that have been dropped.
      if (has_redialled_) break;
      if (!answers_own_ping(event)) std::visit([this](auto& known) { handle(std::move(known)); }, event);
    }
    if (signals.answer()) take_signal();
    handle(AgentLogic::Tick{});
    check_surroundings();
  }

  /// Round trips are measured here, where the clock is, so the logic never sees those Pongs.
  bool answers_own_ping(const MeshEvent& event) {
    const auto* arrival = std::get_if<MeshMessage>(&event);
    const auto* pong = arrival == nullptr ? nullptr : std::get_if<Pong>(&arrival->envelope.message);
    return pong != nullptr && round_trips_.take(monotonic_ms(), arrival->from, *pong);
  }

  void take_signal() {
    // An agent that was called away is handing over already. The logic would take the user's first signal for
    // a second one, and stop at once.
    const bool is_first_while_handing_over = ending_.was_called_away && !ending_.was_stopped;
    ending_.was_stopped = true;
    if (!is_first_while_handing_over) handle(AgentLogic::Interrupted{});
  }

  void handle(AgentLogic::Event event) {
    if (has_ended_) return;
    driver_.handle(std::move(event));
    for (AgentLogic::Effect& effect : driver_.take_effects()) carry_out(effect);
  }

  void carry_out(AgentLogic::Effect& effect) {
    std::visit(Overloaded{
                   [&](AgentLogic::Send& send) { transmit(send); },
                   [&](AgentLogic::Admitted&) {
                     mesh_.open_bulk();
                     is_admitted_ = true;
                   },
                   [&](AgentLogic::Redial&) {
                     mesh_.redial();
                     // The next orchestrator says for itself what to emulate.
                     emulate({});
                     has_redialled_ = true;
                     is_admitted_ = false;
                   },
                   [&](AgentLogic::Connect& connect) {
                     mesh_.connect(connect.peers, connect.run);
                     round_trips_.follow(connect.peers);
                   },
                   [&](AgentLogic::ConnectPeer& connect) {
                     mesh_.connect_peer(connect.peer, connect.run);
                     round_trips_.follow_too(connect.peer);
                   },
                   [](Job&) { BATON_CHECK(!"the driver starts the jobs itself"); },
                   [&](Emulation& emulation) { emulate(emulation); },
                   [&](AgentLogic::Say& say) { printer_.print(std::move(say.line)); },
                   [&](AgentLogic::Exit& exit) { end(exit); },
               },
               effect);
  }

  void emulate(const Emulation& emulation) {
    mesh_.emulate(emulation);
    engine_.slow_down(emulation.slowdown);
  }

  void end(const AgentLogic::Exit& exit) {
    has_ended_ = true;
    ending_.status = exit.status;
    ending_.reason = exit.reason;
    ending_.patience_ms = exit.patience_ms;
    // After a failure the agent must not come back as if it had only paused.
    if (exit.reason) ending_.was_called_away = false;
  }

  Usage usage() const {
    Usage usage = mesh_.usage();
    usage.computing_s = engine_.computing_s();
    usage.sending_s = threads_cpu_ms("ZMQ") / 1000;
    usage.sensors = surroundings_.sensors();
    usage.round_trips_s = round_trips_.seconds();
    return usage;
  }

  void check_surroundings() {
    constexpr double kIntervalMs = 200;
    if (has_ended_ || monotonic_ms() < next_check_ms_) return;
    next_check_ms_ = monotonic_ms() + kIntervalMs;
    if (metrics_ != nullptr) metrics_->update(usage(), is_admitted_);
    const bool is_leaving = ending_.was_stopped || ending_.was_called_away;
    if (is_leaving || !surroundings_.calls_away(is_admitted_)) return;
    ending_.was_called_away = true;
    handle(AgentLogic::Interrupted{});
  }

  /// Adds what only the shell knows: usage, progress, and the offset between the clocks.
  void transmit(AgentLogic::Send& send) {
    Envelope& envelope = send.envelope;
    if (auto* heartbeat = std::get_if<Heartbeat>(&envelope.message)) {
      heartbeat->usage = usage();
      heartbeat->work = engine_.work();
      heartbeat->awaits_owner = engine_.awaits_owner();
    }
    if (auto* snapshot = std::get_if<Snapshot>(&envelope.message)) snapshot->usage = usage();
    if (auto* done = std::get_if<OrderDone>(&envelope.message)) {
      for (Span& span : done->spans) span.start_s += round_trips_.offset_s();
    }
    if (metrics_ != nullptr) metrics_->note(envelope.message);
    if (surroundings_.log != nullptr) surroundings_.log->note_sent(send.to, envelope.message);
    mesh_.send(send.to, envelope);
    if (std::holds_alternative<Heartbeat>(envelope.message)) send_pings(envelope);
  }

  /// The heartbeat's envelope has the run, the generation and the session that the pings need.
  void send_pings(const Envelope& heartbeat) {
    for (const Party& party : round_trips_.due(monotonic_ms())) {
      mesh_.send(party, {.run = heartbeat.run,
                         .generation = heartbeat.generation,
                         .message = round_trips_.ping(),
                         .session = party.is_orchestrator() ? heartbeat.session : 0});
    }
  }

  Mesh& mesh_;
  Driver& driver_;
  EngineThread& engine_;
  const Surroundings& surroundings_;
  OwnMetrics* metrics_;
  double next_check_ms_ = 0;
  bool is_admitted_ = false;
  RoundTrips round_trips_;
  bool has_redialled_ = false;
  bool has_ended_ = false;
  Ending ending_;
  LinePrinter printer_{tell};
};

}  // namespace

Ending run_shell(Mesh& mesh, Driver& driver, const Surroundings& surroundings) {
  return Shell(mesh, driver, surroundings).run();
}

}  // namespace baton
