#include "baton/agent/shell.h"

#include "baton/agent/line_printer.h"
#include "baton/agent/round_trips.h"
#include "baton/engine/base/overloaded.h"
#include "baton/engine/platform/system.h"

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
    const Doorbell& signals = surroundings_.stop;
    const std::vector<int> descriptors = {driver_.doorbell().descriptor(), signals.descriptor()};
    while (!has_ended_) {
      auto events = mesh_.poll(descriptors, kTickMs);
      redialled_ = false;
      driver_.doorbell().answer();
      for (MeshEvent& event : events) {
        if (!redialled_) std::visit([this](auto& known) { handle(std::move(known)); }, event);
      }
      // One that is called away is handing over already.
      if (signals.answer() && (std::exchange(ending_.was_stopped, true) || !ending_.was_called_away))
        handle(AgentLogic::Interrupted{});
      handle(AgentLogic::Tick{});
      look_around();
    }
    return ending_;
  }

 private:
  void handle(AgentLogic::Event event) {
    if (has_ended_) return;
    if (const auto* delivery = std::get_if<MeshMessage>(&event)) {
      const auto* pong = std::get_if<Pong>(&delivery->envelope.message);
      if (pong != nullptr && round_trips_.take(monotonic_ms(), delivery->from, *pong)) return;
    }
    driver_.handle(std::move(event));
    for (AgentLogic::Effect& effect : driver_.take_effects()) {
      std::visit(Overloaded{
                     [&](AgentLogic::Send& send) { transmit(send); },
                     [&](AgentLogic::Admitted&) {
                       mesh_.open_bulk();
                       is_admitted_ = true;
                     },
                     [&](AgentLogic::Redial&) {
                       mesh_.redial();
                       mesh_.emulate({});
                       engine_.slow_down(1);
                       redialled_ = true;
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
                     [](Job&) {},
                     [&](Emulation& emulation) {
                       mesh_.emulate(emulation);
                       engine_.slow_down(emulation.slowdown);
                     },
                     [&](AgentLogic::Say& say) { printer_.print(std::move(say.line)); },
                     [&](AgentLogic::Exit& exit) {
                       has_ended_ = true;
                       ending_.status = exit.status;
                       ending_.reason = exit.reason;
                       ending_.patience_ms = exit.patience_ms;
                       ending_.was_called_away &= !exit.reason;
                     },
                 },
                 effect);
    }
  }

  Usage usage() const {
    Usage usage = mesh_.usage();
    usage.computing_s = engine_.computing_s();
    usage.sending_s = threads_cpu_ms("ZMQ") / 1000;
    usage.sensors = surroundings_.sensors();
    usage.round_trips_s = round_trips_.seconds();
    return usage;
  }

  void look_around() {
    constexpr double kIntervalMs = 200;
    if (has_ended_ || monotonic_ms() < look_due_ms_) return;
    look_due_ms_ = monotonic_ms() + kIntervalMs;
    if (metrics_ != nullptr) metrics_->update(usage(), is_admitted_);
    if (ending_.was_stopped || ending_.was_called_away || !surroundings_.calls_away(is_admitted_)) return;
    ending_.was_called_away = true;
    handle(AgentLogic::Interrupted{});
  }

  void transmit(AgentLogic::Send& send) {
    Envelope& envelope = send.envelope;
    if (auto* heartbeat = std::get_if<Heartbeat>(&envelope.message)) {
      heartbeat->usage = usage();
      heartbeat->work = engine_.work();
    }
    if (auto* snapshot = std::get_if<Snapshot>(&envelope.message)) snapshot->usage = usage();
    if (auto* done = std::get_if<OrderDone>(&envelope.message)) {
      for (Span& span : done->spans) span.start_s += round_trips_.offset_s();
    }
    if (metrics_ != nullptr) metrics_->note(envelope.message);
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
  double look_due_ms_ = 0;
  bool is_admitted_ = false;
  RoundTrips round_trips_;
  bool redialled_ = false;
  bool has_ended_ = false;
  Ending ending_;
  LinePrinter printer_{tell};
};

}  // namespace

Ending run_shell(Mesh& mesh, Driver& driver, const Surroundings& surroundings) {
  return Shell(mesh, driver, surroundings).run();
}

}  // namespace baton
