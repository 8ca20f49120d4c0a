#include "baton/orchestrator/cli/run_shell.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include "baton/engine/base/overloaded.h"
#include "baton/engine/base/units.h"
#include "baton/engine/formats/file.h"
#include "baton/engine/platform/system.h"

namespace baton {
namespace {

constexpr double kTickMs = 20;

Address from_this_machine(Address bound) {
  if (bound.is_wildcard()) bound.host = bound.host == "::" ? "::1" : "127.0.0.1";
  return bound;
}

}  // namespace

std::unique_ptr<FileLock> lock_run_folder(const std::filesystem::path& folder) {
  auto lock = std::make_unique<FileLock>(RunFolder::lock_file(folder));
  if (!lock->acquired())
    throw error(Code::usage, "another orchestrator is running in {}", folder.string())
        .hint("see baton status " + folder.string());
  return lock;
}

RunShell::RunShell(const RunArguments& arguments, const Program& program, std::unique_ptr<FileLock> lock,
                   double start_ms)
    : experiment_(program.experiment()),
      start_ms_(start_ms),
      lock_(std::move(lock)),
      identity_(arguments.out),
      disk_(arguments.out / "checkpoints"),
      metrics_(arguments.metrics),
      display_(program) {
  const bool resumes = lock_ != nullptr;
  listen(arguments);
  if (!resumes) {
    make_folder(arguments.out);
    lock_ = lock_run_folder(arguments.out);
    RunFolder::check_free(arguments.out, experiment_);
  }
  const Checkpoint start = load_checkpoint();
  if (start.step == 0 && RunFolder::read_summary(arguments.out).value("status", "") == "finished") {
    throw error(Code::data, "the finished run in {} has no sound checkpoint to go on from",
                arguments.out.string())
        .hint("start a new run with its weights as 'weights'");
  }
  Bindings bindings = identity_.bindings();
  for (const Device& device : experiment_.devices) {
    // It may have joined by hand before.
    if (device.local && bindings.erase(device.name) > 0) identity_.release(device.name);
  }
  coordinator_.emplace(
      program, Coordinator::Options{random_number(), identity_.secret(), bindings, start, arguments.out});
  folder_.emplace(arguments.out, experiment_, start.step, status_);

  record(RunEvent{.event = "serving", .detail = fmt::format("http://{}/metrics", metrics_.address().text())});
  record(RunEvent{.event = "listening",
                  .detail = identity_.publish(hub_->address(), arguments.advertise).text()});
  introduce();
  if (resumes) record(RunEvent{.event = "resumed", .step = start.step});
  listening_ms_ = monotonic_ms();
  agents_.emplace(experiment_.devices, arguments.out / "agents", identity_.token_file(),
                  from_this_machine(hub_->address()));
}

// Agents that were started by hand find a resumed run only at its old address.
void RunShell::listen(const RunArguments& arguments) {
  try {
    hub_.emplace(identity_.keys(), identity_.listen_address(arguments.listen));
  } catch (const Error&) {
    const bool is_stated = arguments.listen && arguments.listen->port != 0;
    if (is_stated || !identity_.has_address() || !std::ranges::all_of(experiment_.devices, &Device::local))
      throw;
    hub_.emplace(identity_.keys(), Address{"127.0.0.1"});
  }
}

Checkpoint RunShell::load_checkpoint() {
  std::vector<Warning> warnings;
  Checkpoint start = store_.load(warnings).value_or(Checkpoint{});
  for (const Warning& warning : warnings) fmt::print(stderr, "{}\n", warning.render());
  if (start.step <= experiment_.steps()) return start;
  throw error(Code::value, "the run has already done {} steps, but the experiment now has only {}",
              start.step, experiment_.steps());
}

int RunShell::run() {
  const Doorbell& signals = stop_signals();
  const std::vector<int> descriptors = {signals.descriptor(), writer_.descriptor()};
  double next_tick_ms = 0;
  while (!outcome_) {
    // An agent's last message says more than its exit status, so it is read first.
    const bool ticks = monotonic_ms() >= next_tick_ms;
    const auto exits = ticks ? agents_->poll() : std::vector<Coordinator::Exited>{};
    for (Hub::Event& event : hub_->poll(descriptors, kTickMs)) take(event);
    if (writer_.has_result()) handle(Coordinator::Stored{writer_.take_result()});
    if (!ticks) continue;
    next_tick_ms = monotonic_ms() + kTickMs;
    for (const auto& exited : exits) handle(exited);
    if (signals.answer()) {
      display_.say("Saving a checkpoint; interrupt again to stop without it");
      handle(Coordinator::Interrupted{});
    }
    handle(Coordinator::Tick{});
  }
  return finish(*outcome_);
}

double RunShell::time_s() const { return (monotonic_ms() - start_ms_) / 1000; }

void RunShell::introduce() {
  for (const Part& part : experiment_.objective.parts) {
    if (part.model.parameter_count() == 0) continue;
    display_.say(fmt::format("Training '{}', {} parameters, on {} samples", part.name,
                             format_count(part.model.parameter_count()),
                             format_count(experiment_.objective.data.samples())));
  }
  display_.say(fmt::format("Metrics: http://{}/metrics", metrics_.address().text()));
  for (const Device& device : experiment_.devices) {
    if (!experiment_.placement.empty() &&
        std::ranges::count(experiment_.placement, device.name, &PlacedStage::device) == 0)
      display_.say(fmt::format("Device '{}' has no stage, so it is a spare", device.name));
    if (!device.local)
      display_.say(fmt::format("Start '{0}' with: baton-agent --join @{1} --name {0}", device.name,
                               identity_.token_file().string()));
  }
  if (hub_->address().is_loopback() && !std::ranges::all_of(experiment_.devices, &Device::local)) {
    display_.say(
        "Only this machine can connect. For others, run with --listen 0.0.0.0:PORT, open that TCP port, and "
        "copy the token.");
  }
}

void RunShell::record(const Report& report) {
  status_.take(report);
  metrics_.record(report, status_);
  folder_->record(time_s(), report);
  display_.record(time_s(), report, status_);
}

void RunShell::take(Hub::Event& event) {
  // `baton release` only removes a file, so that it works whether or not the run is going.
  const auto* delivery = std::get_if<Hub::Delivery>(&event);
  const auto* hello = delivery == nullptr ? nullptr : std::get_if<Hello>(&delivery->envelope.message);
  if (hello != nullptr && std::ranges::count(experiment_.devices, hello->name, &Device::name) > 0 &&
      !identity_.is_bound(hello->name))
    handle(Coordinator::Released{hello->name});
  std::visit([this](auto& known) { handle(std::move(known)); }, event);
}

void RunShell::handle(Coordinator::Event event) {
  for (Coordinator::Effect& effect : coordinator_->handle(monotonic_ms() - listening_ms_, std::move(event))) {
    std::visit(Overloaded{
                   [&](Coordinator::Send& send) { hub_->send(send.key, send.envelope); },
                   [&](Coordinator::Bind& bind) { identity_.bind(bind.device, bind.key); },
                   [&](Coordinator::Admit& admit) { hub_->admit(admit.key); },
                   [&](Coordinator::Refuse& refuse) { hub_->refuse(refuse.key, refuse.envelope); },
                   [&](Coordinator::Dismiss& dismiss) { hub_->dismiss(dismiss.key); },
                   [&](Coordinator::Store& store) { writer_.start(std::move(store.checkpoint)); },
                   [&](Fault& fault) { agents_->inflict(fault); },
                   [&](Report& report) { record(report); },
                   [&](Outcome& outcome) { outcome_ = std::move(outcome); },
               },
               effect);
  }
}

int RunShell::finish(const Outcome& outcome) {
  // An agent that is not in the run has not been told to leave.
  for (const Device& device : experiment_.devices) {
    if (!status_.present.contains(device.name)) agents_->discard(device.name);
  }
  const std::vector<FinalModel> models = final_models(experiment_, outcome.weights);
  try {
    folder_->finish(time_s(), outcome, models, status_, hub_->dropped_frames());
  } catch (const Error& failure) {
    if (!outcome.failure)
      throw failure.hint(
          fmt::format("step {} is saved; make room, and go on with --resume", outcome.saved_step));
  }
  display_.finish(time_s(), outcome, models, status_);
  if (outcome.status != Outcome::Status::finished && outcome.saved_step > 0) {
    display_.say(fmt::format("Step {} is saved. To go on: baton run {} --resume", outcome.saved_step,
                             (folder_->path() / "experiment.yaml").string()));
  }
  if (outcome.failure) {
    fmt::print(stderr, "{}\n", outcome.failure->render());
    return status_.last_step.step > 0 ? 1 : exit_status(outcome.failure->code());
  }
  if (outcome.status == Outcome::Status::interrupted) return 130;
  display_.say(fmt::format("Results are in {}; the weights are {}", folder_->path().string(),
                           experiment_.phases.back().students[0] + ".safetensors"));
  return 0;
}

}  // namespace baton
