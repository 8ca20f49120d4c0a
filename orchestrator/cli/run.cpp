// `baton run`: the shell that joins sockets, processes, files and the clock to the coordinator.
#include <fmt/chrono.h>

#include <algorithm>
#include <cstring>

#include "baton/engine/base/overloaded.h"
#include "baton/engine/base/units.h"
#include "baton/engine/platform/doorbell.h"
#include "baton/engine/platform/system.h"
#include "baton/orchestrator/cli/commands.h"
#include "baton/orchestrator/coordinator/coordinator.h"
#include "baton/orchestrator/launch/local_agents.h"
#include "baton/orchestrator/telemetry/display.h"
#include "baton/orchestrator/telemetry/metrics.h"
#include "baton/orchestrator/telemetry/run_folder.h"

namespace baton {
namespace {

constexpr double kTickMs = 20;

std::filesystem::path default_folder(const std::filesystem::path& file) {
  const std::string stem =
      fmt::format("runs/{}-{:%Y%m%d-%H%M%S}", file.stem().string(), fmt::localtime(std::time(nullptr)));
  std::filesystem::path folder = stem;
  for (int count = 2; std::filesystem::exists(folder); ++count) folder = fmt::format("{}-{}", stem, count);
  return folder;
}

Address advertised(const RunArguments& arguments, const Address& bound) {
  Address address = arguments.advertise.value_or(bound);
  if (address.port == 0) address.port = bound.port;
  if (address.is_wildcard()) address.host = own_host();
  return address;
}

Address from_this_machine(Address bound) {
  if (bound.is_wildcard()) bound.host = bound.host == "::" ? "::1" : "127.0.0.1";
  return bound;
}

Coordinator::Options fresh_identity() {
  Coordinator::Options options{.secret = random_bytes(Token::kSecretBytes)};
  std::memcpy(&options.run, random_bytes(sizeof(options.run)).data(), sizeof(options.run));
  return options;
}

class Shell {
 public:
  // The ports are taken before the folder is made, so a port in use leaves nothing behind.
  Shell(const RunArguments& arguments, const Program& program, const std::filesystem::path& folder,
        double start_ms)
      : experiment_(program.experiment()),
        start_ms_(start_ms),
        hub_(KeyPair::generate(), arguments.listen),
        metrics_(arguments.metrics),
        folder_(folder, experiment_),
        display_(program) {
    Deployment deployment = deploy(program, initial_placement(program));
    std::vector<Device> devices;
    for (const std::string& name : deployment.devices()) devices.push_back(experiment_.device(name));
    const Coordinator::Options identity = fresh_identity();
    const Address address = advertised(arguments, hub_.address());
    record(RunEvent{.event = "listening", .detail = address.text()});
    record(
        RunEvent{.event = "serving", .detail = fmt::format("http://{}/metrics", metrics_.address().text())});
    folder_.publish_token(Token{address, hub_.key(), identity.secret}.text());
    introduce(devices);
    coordinator_ = std::make_unique<Coordinator>(program, std::move(deployment), identity);
    listening_ms_ = monotonic_ms();
    agents_ = std::make_unique<LocalAgents>(devices, folder_.path() / "agents", folder_.token_file(),
                                            from_this_machine(hub_.address()));
  }

  int run() {
    const Doorbell& signals = stop_signals();
    const std::vector<int> descriptors = {signals.descriptor()};
    double next_tick_ms = 0;
    while (!outcome_) {
      // An agent's last message says more than its exit status, so it is read first.
      const bool ticks = monotonic_ms() >= next_tick_ms;
      const auto exits = ticks ? agents_->poll() : std::vector<Coordinator::Exited>{};
      for (Hub::Event& event : hub_.poll(descriptors, kTickMs))
        std::visit([this](auto& known) { handle(std::move(known)); }, event);
      if (!ticks) continue;
      next_tick_ms = monotonic_ms() + kTickMs;
      for (const auto& exited : exits) handle(exited);
      if (signals.answer()) handle(Coordinator::Interrupted{});
      handle(Coordinator::Tick{});
    }
    return finish(*outcome_);
  }

 private:
  double time_s() const { return (monotonic_ms() - start_ms_) / 1000; }

  void introduce(const std::vector<Device>& working) {
    display_.say(fmt::format("Training '{}', {} parameters, on {} samples", experiment_.model_name,
                             format_count(experiment_.objective.model.parameter_count()),
                             format_count(experiment_.objective.data.samples())));
    display_.say(fmt::format("Metrics: http://{}/metrics", metrics_.address().text()));
    for (const Device& device : experiment_.devices) {
      if (std::ranges::count(working, device.name, &Device::name) == 0) {
        display_.say(fmt::format("Device '{}' has no stage and is left out", device.name));
      } else if (!device.local) {
        display_.say(fmt::format("Start '{0}' with: baton-agent --join @{1} --name {0}", device.name,
                                 folder_.token_file().string()));
      }
    }
    if (hub_.address().is_loopback() && std::ranges::count(working, false, &Device::local) > 0) {
      display_.say(
          "Only this machine can connect. For others, run with --listen 0.0.0.0:PORT, open that TCP port, "
          "and copy the token.");
    }
  }

  void record(const Report& report) {
    status_.take(report);
    metrics_.record(report, status_);
    folder_.record(time_s(), report);
    display_.record(time_s(), report, status_);
    if (const auto* event = std::get_if<RunEvent>(&report); event != nullptr && event->event == "lost")
      agents_->kill(event->device);
  }

  void handle(Coordinator::Event event) {
    for (Coordinator::Effect& effect :
         coordinator_->handle(monotonic_ms() - listening_ms_, std::move(event))) {
      std::visit(Overloaded{
                     [&](Coordinator::Send& send) { hub_.send(send.key, send.envelope); },
                     [&](Coordinator::Admit& admit) { hub_.admit(admit.key); },
                     [&](Coordinator::Refuse& refuse) { hub_.refuse(refuse.key, refuse.envelope); },
                     [&](Report& report) { record(report); },
                     [&](Outcome& outcome) { outcome_ = std::move(outcome); },
                 },
                 effect);
    }
  }

  int finish(const Outcome& outcome) {
    // An agent that never joined has not been told to leave.
    for (const Device& device : experiment_.devices) {
      if (!status_.devices.contains(device.name)) agents_->kill(device.name);
    }
    folder_.finish(time_s(), outcome, status_, hub_.dropped_frames());
    display_.finish(time_s(), outcome, status_);
    if (outcome.failure) {
      fmt::print(stderr, "{}\n", outcome.failure->render());
      return status_.last_step.step > 0 ? 1 : exit_status(outcome.failure->code());
    }
    if (outcome.status == Outcome::Status::interrupted) return 130;
    display_.say(fmt::format("Results are in {}; the weights are {}", folder_.path().string(),
                             folder_.weights_file().filename().string()));
    return 0;
  }

  const Experiment& experiment_;
  double start_ms_;
  double listening_ms_ = 0;
  Hub hub_;
  MetricsServer metrics_;
  RunFolder folder_;
  Display display_;
  RunStatus status_;
  std::unique_ptr<Coordinator> coordinator_;
  std::unique_ptr<LocalAgents> agents_;
  std::optional<Outcome> outcome_;
};

}  // namespace

int run_command(const RunArguments& arguments) {
  const double start_ms = monotonic_ms();
  const std::filesystem::path folder =
      arguments.out.empty() ? default_folder(arguments.experiment.file) : arguments.out;
  RunFolder::check_free(folder);
  const Experiment experiment = arguments.experiment.load();
  const Program program(experiment);
  stop_signals();
  return Shell(arguments, program, folder, start_ms).run();
}

}  // namespace baton
