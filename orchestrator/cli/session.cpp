#include "baton/orchestrator/cli/session.h"

#include <algorithm>
#include "baton/engine/base/overloaded.h"

#include "baton/engine/platform/system.h"
#include "baton/orchestrator/launch/descriptor_budget.h"
#include "baton/orchestrator/telemetry/run_folder.h"

namespace baton {
namespace {

constexpr double kTickMs = 20;

}  // namespace

std::unique_ptr<FileLock> lock_run_folder(const std::filesystem::path& folder) {
  auto lock = std::make_unique<FileLock>(RunFolder::lock_file(folder));
  if (!lock->acquired())
    throw error(Code::usage, "another orchestrator is running in {}", folder.string())
        .hint("see baton status " + folder.string());
  return lock;
}

// Agents that were started by hand find a run again only at its old address.
Session::Session(const Program& program, const std::filesystem::path& folder, const Listening& listening)
    : program_(program),
      experiment_(program.experiment()),
      folder_(folder),
      advertise_(listening.advertise),
      identity_(folder, listening.token_from),
      disk_(folder / "checkpoints") {
  check_descriptor_limit(experiment_);
  const std::optional<Address>& listen = listening.listen;
  try {
    hub_.emplace(identity_.keys(), identity_.listen_address(listen));
  } catch (const Error&) {
    const bool is_stated = listen && listen->port != 0;
    if (is_stated || !identity_.has_address() || !std::ranges::all_of(experiment_.devices, &Device::is_local))
      throw;
    hub_.emplace(identity_.keys(), Address{"127.0.0.1"});
  }
}

void Session::start_from(Coordinator::Options options) {
  Bindings bindings = identity_.bindings();
  for (const Device& device : experiment_.devices) {
    // It may have joined by hand before.
    if (!device.joins() && bindings.erase(device.name) > 0) identity_.release(device.name);
  }
  options.run = random_number();
  options.secret = identity_.secret();
  options.bindings = bindings;
  options.folder = folder_;
  options.lineage = identity_.lineage();
  coordinator_.emplace(program_, options);
}

std::string Session::instruction(const std::string& name) const {
  const Device& device = experiment_.device(name);
  if (!device.joins()) return "";
  return join_instruction(device, rendezvous(),
                          std::ranges::count(experiment_.owned, name, &OwnedBlock::device) > 0);
}

Names Session::instructions() const {
  Names lines;
  for (const Device& device : experiment_.devices) lines.push_back(instruction(device.name));
  lines.push_back(listening_advice(experiment_, rendezvous()));
  std::erase(lines, "");
  return lines;
}

Outcome Session::run(const std::function<void(const Report&)>& record) {
  record_ = record;
  listening_ms_ = monotonic_ms();
  agents_.emplace(rendezvous());
  try {
    for (const Device& device : experiment_.devices) agents_->start(experiment_, device);
  } catch (const Error& failure) {
    outcome_ = {Outcome::Status::failed, failure};
  }
  const Doorbell& signals = stop_signals();
  const std::vector<int> descriptors = {signals.descriptor(), writer_.descriptor()};
  double next_tick_ms = 0;
  while (!outcome_) {
    // An agent's last message says more than its exit status, so it is read first.
    const bool ticks = monotonic_ms() >= next_tick_ms;
    const auto exits = ticks ? agents_->poll() : std::vector<Coordinator::Exited>{};
    for (HubEvent& event : hub_->poll(descriptors, kTickMs)) take(event);
    if (writer_.has_result()) handle(Coordinator::Stored{writer_.take_result()});
    if (!ticks) continue;
    next_tick_ms = monotonic_ms() + kTickMs;
    for (const auto& exited : exits) handle(exited);
    if (signals.answer()) {
      record_(RunEvent{.event = "interrupted"});
      handle(Coordinator::Interrupted{});
    }
    handle(Coordinator::Tick{});
  }
  // An agent that is not in the run has not been told to leave.
  for (const Device& device : experiment_.devices) {
    if (!present_.contains(device.name)) agents_->discard(device.name);
  }
  return *outcome_;
}

double Session::clock_s() const { return listening_ms_ > 0 ? (monotonic_ms() - listening_ms_) / 1000 : 0; }

void Session::take(HubEvent& event) {
  // `baton release` only removes a file, so that it works whether or not the run is going.
  const auto* delivery = std::get_if<AgentMessage>(&event);
  const auto* hello = delivery == nullptr ? nullptr : std::get_if<Hello>(&delivery->envelope.message);
  if (hello != nullptr && std::ranges::count(experiment_.devices, hello->name, &Device::name) > 0 &&
      !identity_.is_bound(hello->name))
    handle(Coordinator::Released{hello->name});
  std::visit([this](auto& known) { handle(std::move(known)); }, event);
}

void Session::handle(Coordinator::Event event) {
  for (Coordinator::Effect& effect : coordinator_->handle(monotonic_ms() - listening_ms_, std::move(event))) {
    std::visit(Overloaded{
                   [&](Coordinator::Send& send) { hub_->send(send.key, send.envelope); },
                   [&](Coordinator::Bind& bind) { identity_.bind(bind.device, bind.key); },
                   [&](Coordinator::Admit& admit) { hub_->admit(admit.key); },
                   [&](Coordinator::Refuse& refuse) { hub_->refuse(refuse.key, refuse.envelope); },
                   [&](Coordinator::Dismiss& dismiss) { hub_->dismiss(dismiss.key); },
                   [&](Coordinator::Store& store) { writer_.start(std::move(store.checkpoint)); },
                   [&](Fault& fault) { agents_->inflict(experiment_, fault); },
                   [&](Report& report) {
                     if (const auto* news = std::get_if<RunEvent>(&report)) note_presence(*news, present_);
                     record_(report);
                   },
                   [&](Outcome& outcome) { outcome_ = std::move(outcome); },
               },
               effect);
  }
}

Outcome run_across_devices(const Program& program, const std::filesystem::path& folder,
                           const Listening& listening, const Coordinator::Options& start,
                           const std::function<void(const Report&)>& record) {
  const std::unique_ptr<FileLock> lock = lock_run_folder(folder);
  stop_signals();
  Session session(program, folder, listening);
  session.start_from(start);
  session.publish();
  for (const std::string& line : session.instructions()) fmt::print(stderr, "{}\n", line);
  Outcome outcome = session.run([&](const Report& report) {
    const auto* event = std::get_if<RunEvent>(&report);
    if (event != nullptr && event->event == "waiting")
      fmt::print(stderr, "Waiting for '{}'\n", event->device);
    if (event != nullptr && event->event == "measuring")
      fmt::print(stderr, "Measuring the devices and their links\n");
    if (event != nullptr && event->event == "refused") fmt::print(stderr, "Refused {}\n", event->detail);
    if (event != nullptr && event->event == "lost")
      fmt::print(stderr, "Lost '{}': {}\n", event->device, event->detail);
    record(report);
  });
  if (outcome.failure) throw Error(*outcome.failure);
  if (outcome.status == Outcome::Status::interrupted) throw Interruption();
  return outcome;
}

}  // namespace baton
