#include "baton/agent/shell/shell.h"

#include "baton/engine/base/overloaded.h"
#include "baton/engine/platform/system.h"
#include "baton/protocol/transport/link.h"

namespace baton {

void Shell::turn() {
  try {
    take_events();
  } catch (const StorageError& failure) {
    handle(AgentLogic::StorageFailed{failure});
  }
}

void Shell::take_events() {
  constexpr double kTickMs = 20;
  const Doorbell& signals = surroundings_.stop;
  std::vector<MeshEvent> events =
      mesh_.poll({driver_.doorbell().descriptor(), signals.descriptor()}, kTickMs);
  driver_.doorbell().answer();
  has_redialled_ = false;
  for (MeshEvent& event : events) {
    // The remaining events are of connections that have been dropped.
    if (has_redialled_) break;
    if (!is_for_the_shell(event)) std::visit([this](auto& known) { handle(std::move(known)); }, event);
  }
  if (signals.answer()) take_signal();
  handle(AgentLogic::Tick{});
  check_surroundings();
}

// Round trips are measured here, where the clock is, so the logic never sees those Pongs.
bool Shell::is_for_the_shell(const MeshEvent& event) {
  const auto* arrival = std::get_if<MeshMessage>(&event);
  if (arrival == nullptr) return false;
  const auto* heartbeat = std::get_if<Heartbeat>(&arrival->envelope.message);
  if (heartbeat != nullptr && heartbeat->standing && arrival->from.is_orchestrator())
    surroundings_.on_standing(*heartbeat->standing);
  const auto* pong = std::get_if<Pong>(&arrival->envelope.message);
  return pong != nullptr && round_trips_.take(monotonic_ms(), arrival->from, *pong);
}

void Shell::take_signal() {
  // An agent that was called away is handing over already. The logic would take the user's first signal for
  // a second one, and stop at once.
  const bool is_first_while_handing_over = ending_.was_called_away && !ending_.was_stopped;
  ending_.was_stopped = true;
  if (!is_first_while_handing_over) handle(AgentLogic::Interrupted{});
}

void Shell::handle(AgentLogic::Event event) {
  if (has_ended_) return;
  driver_.handle(std::move(event));
  for (AgentLogic::Effect& effect : driver_.take_effects()) carry_out(effect);
}

void Shell::carry_out(AgentLogic::Effect& effect) {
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

void Shell::emulate(const Emulation& emulation) {
  mesh_.emulate(emulation);
  engine_.slow_down(emulation.slowdown);
}

void Shell::end(const AgentLogic::Exit& exit) {
  has_ended_ = true;
  ending_.status = exit.status;
  ending_.reason = exit.reason;
  ending_.patience_ms = exit.patience_ms;
  // After a failure the agent must not come back as if it had only paused.
  if (exit.reason) ending_.was_called_away = false;
  if (surroundings_.log != nullptr) surroundings_.log->write_counts();
}

Usage Shell::usage() const {
  Usage usage = mesh_.usage();
  usage.computing_s = engine_.computing_s();
  usage.sending_s = threads_cpu_ms("ZMQ") / 1000;
  usage.sensors = surroundings_.sensors();
  usage.round_trips_s = round_trips_.seconds();
  return usage;
}

void Shell::check_surroundings() {
  constexpr double kIntervalMs = 200;
  if (has_ended_ || monotonic_ms() < next_check_ms_) return;
  next_check_ms_ = monotonic_ms() + kIntervalMs;
  if (surroundings_.on_usage) surroundings_.on_usage(usage(), is_admitted_);
  const bool is_leaving = ending_.was_stopped || ending_.was_called_away;
  if (is_leaving || !surroundings_.calls_away(is_admitted_)) return;
  ending_.was_called_away = true;
  handle(AgentLogic::Interrupted{});
}

// Adds what only the shell knows: usage, progress, and the offset between the clocks.
void Shell::transmit(AgentLogic::Send& send) {
  Envelope& envelope = send.envelope;
  if (auto* heartbeat = std::get_if<Heartbeat>(&envelope.message)) {
    heartbeat->usage = usage();
    heartbeat->work = engine_.worker().work();
    heartbeat->awaits_owner = engine_.worker().awaits_owner();
  }
  if (auto* snapshot = std::get_if<Snapshot>(&envelope.message)) snapshot->usage = usage();
  if (auto* done = std::get_if<OrderDone>(&envelope.message)) {
    for (Span& span : done->spans) span.start_s += round_trips_.offset_s();
  }
  surroundings_.on_sent(envelope.message);
  if (surroundings_.log != nullptr) surroundings_.log->note_sent(send.to, envelope.message);
  mesh_.send(send.to, envelope);
  if (std::holds_alternative<Heartbeat>(envelope.message)) send_pings(envelope);
}

// The heartbeat's envelope has the run, the generation and the session that the pings need.
void Shell::send_pings(const Envelope& heartbeat) {
  for (const Party& party : round_trips_.due(monotonic_ms())) {
    mesh_.send(party, {.run = heartbeat.run,
                       .generation = heartbeat.generation,
                       .message = round_trips_.ping(),
                       .session = party.is_orchestrator() ? heartbeat.session : 0});
  }
}

}  // namespace baton
