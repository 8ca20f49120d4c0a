#include "baton/agent/agent.h"

#include <unistd.h>

#include <cstdlib>
#include "baton/agent/driver.h"
#include "baton/agent/own_metrics.h"
#include "baton/agent/round_trips.h"
#include "baton/engine/base/checksum.h"
#include "baton/engine/base/overloaded.h"
#include "baton/engine/formats/file.h"
#include "baton/engine/platform/file_lock.h"
#include "baton/engine/platform/sensors.h"
#include "baton/engine/platform/system.h"

namespace baton {
namespace {

constexpr double kTickMs = 20;

KeyPair identity(const std::filesystem::path& state) {
  try {
    make_folder(state);
    return KeyPair::load_or_create(state / "key");
  } catch (const Error& failure) {
    throw Error(Code::file, failure.what())
        .hint("give the agent a folder that it may write to, with --state DIR");
  }
}

class Shell {
 public:
  /// `metrics` may be null.
  Shell(Mesh& mesh, Driver& driver, OwnMetrics* metrics)
      : mesh_(mesh), driver_(driver), engine_(driver.engine()), metrics_(metrics) {}

  int run() {
    const Doorbell& signals = stop_signals();
    const std::vector<int> descriptors = {driver_.doorbell().descriptor(), signals.descriptor()};
    while (!status_) {
      auto events = mesh_.poll(descriptors, kTickMs);
      redialled_ = false;
      driver_.doorbell().answer();
      for (Mesh::Event& event : events) {
        if (!redialled_) std::visit([this](auto& known) { handle(std::move(known)); }, event);
      }
      if (signals.answer()) handle(AgentLogic::Interrupted{});
      handle(AgentLogic::Tick{});
      update_metrics();
    }
    return *status_;
  }

 private:
  void handle(AgentLogic::Event event) {
    if (status_) return;
    if (const auto* delivery = std::get_if<Mesh::Delivery>(&event)) {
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
                       mesh_.connect(connect.peers, connect.stream);
                       round_trips_.follow(connect.peers);
                     },
                     [](Job&) {},
                     [&](Emulation& emulation) {
                       mesh_.emulate(emulation);
                       engine_.slow_down(emulation.slowdown);
                     },
                     [&](AgentLogic::Say& say) { tell(say.line); },
                     [&](AgentLogic::Exit& exit) {
                       if (exit.reason) tell(exit.reason->render());
                       status_ = exit.status;
                     },
                 },
                 effect);
    }
  }

  /// A full disk or a closed terminal must not end the agent.
  static void tell(const std::string& line) { std::fputs((line + "\n").c_str(), stderr); }

  Usage usage() const {
    Usage usage = mesh_.usage();
    usage.computing_s = engine_.computing_s();
    usage.sending_s = threads_cpu_ms("ZMQ") / 1000;
    usage.sensors = read_sensors();
    usage.round_trips_s = round_trips_.seconds();
    return usage;
  }

  void update_metrics() {
    constexpr double kIntervalMs = 200;
    if (metrics_ == nullptr || monotonic_ms() < metrics_due_ms_) return;
    metrics_due_ms_ = monotonic_ms() + kIntervalMs;
    metrics_->update(usage(), is_admitted_);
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
    if (std::holds_alternative<Hello>(envelope.message)) return;
    for (const std::string& party : round_trips_.due(monotonic_ms()))
      mesh_.send(party, {envelope.run, envelope.generation, round_trips_.ping()});
  }

  Mesh& mesh_;
  Driver& driver_;
  EngineThread& engine_;
  OwnMetrics* metrics_;
  double metrics_due_ms_ = 0;
  bool is_admitted_ = false;
  RoundTrips round_trips_;
  bool redialled_ = false;
  std::optional<int> status_;
};

}  // namespace

int run_agent(const AgentOptions& options) {
  // Fails now, and not after joining, if the back end is not in this build.
  make_backend(options.limits.backend, 1);
  KeyPair keys = identity(options.state);
  const Checksum run = Checksum().add(options.token.orchestrator_key);
  // Two agents with one key would take turns at pushing each other out of the run. Other runs may share it.
  const FileLock lock(options.state / "lock", static_cast<std::uint32_t>(run.value()));
  if (!lock.acquired()) {
    throw error(Code::usage, "another agent in this run is using {}", options.state.string())
        .hint("stop it, or give each agent its own --state folder");
  }
  DeviceLimits limits = options.limits;
  limits.shares = options.state / "shares" / run.text();
  limits.times = options.state / "kernel-times";
  limits.secret = keys.derive("noise " + options.token.orchestrator_key);
  std::optional<OwnMetrics> metrics;
  if (options.metrics) {
    metrics.emplace(*options.metrics, options.name, limits.usable_bytes());
    fmt::print(stderr, "serving metrics at http://{}/metrics\n", metrics->address().text());
  }
  std::optional<Mesh> mesh(std::in_place, std::move(keys),
                           options.orchestrator.value_or(options.token.address),
                           options.token.orchestrator_key, options.listen);
  Driver driver(
      {options.name, options.token.secret, getpid(), mesh->port(), random_number(), limits.usable_bytes()},
      limits);
  fmt::print(stderr, "dialling the orchestrator at {}\n",
             options.orchestrator.value_or(options.token.address).text());
  const int status = Shell(*mesh, driver, metrics ? &*metrics : nullptr).run();
  mesh.reset();
  // A thread that is stuck, or in a long job, cannot be joined.
  constexpr int64_t kLastJobMs = 1000;
  if (!driver.engine().wait_idle(kLastJobMs)) std::_Exit(status);
  return status;
}

}  // namespace baton
