#include "baton/orchestrator/run/session.h"

#include <algorithm>

#include "baton/engine/base/current_error.h"
#include "baton/engine/base/overloaded.h"
#include "baton/engine/platform/system.h"
#include "baton/orchestrator/coordinator/coordinator.h"
#include "baton/orchestrator/launch/descriptor_budget.h"
#include "baton/orchestrator/launch/launched_agents.h"
#include "baton/orchestrator/planner/storage.h"
#include "baton/orchestrator/records/run_folder.h"
#include "baton/orchestrator/run/work_threads.h"
#include "baton/protocol/transport/zmq_hub.h"

namespace baton {
namespace {

constexpr double kTickMs = 20;
/// How long a revoked agent may stay.
constexpr double kLookMs = 1000;

/// Takes calls on any thread, and makes them on the one that serves its queue.
class QueuedObserver final : public Observer {
 public:
  explicit QueuedObserver(Observer& observer) : observer_(observer) {}

  void on_warning(const Warning& warning) override {
    post([this, warning] { observer_.on_warning(warning); });
  }
  void on_training(const TrainingView& view) override {
    post([this, view] { observer_.on_training(view); });
  }
  void on_report(const Report& report) override {
    post([this, report] { observer_.on_report(report); });
  }

  WorkQueue queue;
  /// Gets what the observer throws.
  std::function<void(const Error&)> on_failure;

 private:
  void post(std::function<void()> call) {
    queue.post([this, call = std::move(call)] {
      try {
        call();
      } catch (...) {
        on_failure(current_error());
      }
    });
  }

  Observer& observer_;
};

/// All that launching needs of an experiment, before that is fully read.
Experiment devices_alone(const Outline& outline) {
  return {.devices = outline.devices, .recovery = outline.recovery};
}

std::unique_ptr<ZmqHub> open_hub(const RunIdentity& identity, const Outline& outline,
                                 const std::optional<Address>& listen, const Spool& spool) {
  try {
    return std::make_unique<ZmqHub>(identity.keys(), identity.listen_address(listen), spool);
  } catch (const Error&) {
    // Agents that were started by hand find a run again only at its old address. Local ones are told any.
    const bool is_stated = listen && listen->port != 0;
    if (is_stated || !identity.has_address() || !std::ranges::all_of(outline.devices, &Device::is_local))
      throw;
    return std::make_unique<ZmqHub>(identity.keys(), Address{"127.0.0.1"}, spool);
  }
}

}  // namespace

/// Lives on the loop's thread, because the system kills the agents when the thread that started them ends.
class Session::Loop {
 public:
  Loop(Session& session, CoordinatorOptions options, WorkThreads& threads, const StopSource& stop)
      : session_(session),
        threads_(threads),
        stop_(stop),
        outline_only_(devices_alone(session.outline_)),
        written_bindings_(options.bindings),
        coordinator_(session.outline_, std::move(options)),
        agents_(session.rendezvous()) {}

  Outcome run() {
    while (!outcome_) turn();
    // An agent that is not in the run has not been told to leave.
    for (const Device& device : outline_only_.devices) {
      if (!coordinator_.has_member(device.name)) agents_.discard(device.name);
    }
    return *std::move(outcome_);
  }

 private:
  double now_ms() const { return monotonic_ms() - start_ms_; }

  /// A failure of the shell's own closes the run like any other.
  template <typename Action>
  void guarded(Action action) {
    try {
      action();
    } catch (...) {
      threads_.post(event::Aborted{current_error()});
    }
  }

  void turn() {
    const bool is_tick_due = now_ms() >= next_tick_ms_;
    // An agent's last message says more than its exit status, so the messages are read after the exits are
    // collected, and handled before them.
    std::vector<AgentExit> exits;
    if (is_tick_due) guarded([&] { exits = agents_.poll(); });
    guarded([&] {
      for (HubEvent& event :
           session_.hub_->poll({threads_.doorbell().descriptor()}, is_tick_due ? 0 : kTickMs))
        take(event);
    });
    std::vector<Event> answers = threads_.take_events();
    // Work that was cancelled answers with an error, which must not be taken for the cause of the end.
    for (; stops_handled_ < stop_.requests(); ++stops_handled_) handle(event::Interrupted{});
    for (Event& answer : answers) take_answer(answer);
    if (!is_tick_due) return;

    next_tick_ms_ = now_ms() + kTickMs;
    for (AgentExit& exit : exits) handle(std::move(exit));
    handle(event::Tick{});
    session_.dropped_frames_ = session_.hub_->dropped_frames();
    threads_.flush_reports();
    if (now_ms() < next_look_ms_) return;
    next_look_ms_ = now_ms() + kLookMs;
    threads_.look_at_invitations();
  }

  void take(HubEvent& event) {
    // `baton release` only removes a file, so that it works whether or not the run is going.
    const auto* delivery = std::get_if<AgentMessage>(&event);
    const auto* hello = delivery == nullptr ? nullptr : std::get_if<Hello>(&delivery->envelope.message);
    // A token may be used a moment after it was made.
    if (hello != nullptr) handle(session_.identity_.invitations());
    if (hello != nullptr && written_bindings_.contains(hello->name) &&
        !session_.identity_.is_bound(hello->name)) {
      written_bindings_.erase(hello->name);
      handle(event::Released{hello->name});
    }
    std::visit([this](auto& known) { handle(std::move(known)); }, event);
  }

  void take_answer(Event& event) {
    if (const auto* answer = std::get_if<work::Answer>(&event)) {
      if (const auto* prepared = std::get_if<work::Prepared>(&answer->result))
        experiment_ = &prepared->schedule->experiment();
      const auto binding = unwritten_bindings_.extract(answer->id);
      if (!binding.empty() && std::holds_alternative<work::Done>(answer->result))
        written_bindings_[binding.mapped().device] = binding.mapped().key;
    }
    handle(std::move(event));
  }

  void handle(Event event) {
    for (Effect& effect : coordinator_.handle(now_ms(), std::move(event)))
      guarded([&] { carry_out(effect); });
  }

  void carry_out(Effect& effect) {
    Hub& hub = *session_.hub_;
    std::visit(
        Overloaded{
            [&](effect::Send& send) { hub.send(send.key, send.envelope); },
            [&](effect::Admit& admit) { hub.admit(admit.key); },
            [&](effect::Refuse& refuse) { hub.refuse(refuse.key, refuse.envelope); },
            [&](effect::Dismiss& dismiss) { hub.dismiss(dismiss.key); },
            [&](effect::Launch& launch) { agents_.start(*experiment_, experiment_->device(launch.device)); },
            [&](Fault& fault) { agents_.inflict(*experiment_, fault); },
            [&](work::Request& request) {
              if (const auto* bind = std::get_if<work::Bind>(&request.task))
                unwritten_bindings_[request.id] = *bind;
              threads_.start(std::move(request));
            },
            [&](Report& report) { threads_.record(now_ms() / 1000, std::move(report)); },
            [&](Outcome& outcome) { outcome_ = std::move(outcome); },
        },
        effect);
  }

  Session& session_;
  WorkThreads& threads_;
  const StopSource& stop_;
  const Experiment outline_only_;
  const Experiment* experiment_ = &outline_only_;
  /// Only a binding that has reached the disk can be missing there because it was released.
  Bindings written_bindings_;
  std::map<work::Id, work::Bind> unwritten_bindings_;
  Coordinator coordinator_;
  LaunchedAgents agents_;
  double start_ms_ = monotonic_ms();
  double next_tick_ms_ = 0;
  double next_look_ms_ = 0;
  int stops_handled_ = 0;
  std::optional<Outcome> outcome_;
};

std::unique_ptr<FileLock> lock_run_folder(const std::filesystem::path& folder) {
  auto lock = std::make_unique<FileLock>(RunFolder::lock_file(folder));
  if (!lock->acquired()) {
    throw error(Code::usage, "another orchestrator is running in {}", folder.string())
        .hint("see baton status " + folder.string());
  }
  return lock;
}

Session::Session(Outline outline, std::filesystem::path folder, const Listening& listening)
    : outline_(std::move(outline)),
      folder_(std::move(folder)),
      listening_(listening),
      identity_(folder_, listening.token_from),
      spool_(folder_, kOrchestratorSpoolBytes) {
  std::unique_ptr<ZmqHub> hub = open_hub(identity_, outline_, listening.listen, spool_);
  web_ = WebEntrance::of_run(outline_, folder_, listening, hub->address());
  if (web_) {
    std::unique_ptr<WebListener> listener = web_->open(identity_.keys());
    const int descriptor = listener->descriptor();
    hub->listen_too(std::move(listener), descriptor);
  }
  hub_ = std::move(hub);
  check_descriptor_limit(devices_alone(outline_));
}

Rendezvous Session::rendezvous() const {
  return {folder_, identity_.token_file(), hub_->address(), listening_.agent_program};
}

Invitation Session::publish() {
  // The agent that Baton starts for a device has its own key, even if that device joined by hand before.
  for (const Device& device : outline_.devices) {
    if (!device.joins()) identity_.release(device.name);
  }
  Invitation invitation{.address = identity_.publish(hub_->address(), listening_.advertise),
                        .advice = listening_advice(devices_alone(outline_), rendezvous())};
  if (web_) {
    invitation.links = web_->publish(outline_, invitation.address);
    invitation.remarks = web_->remarks();
  }
  // It is repeated whenever the run waits, by when the link may be another.
  for (const std::string& device : keys_of(invitation.links))
    invitation.instructions[device] =
        fmt::format("To join as '{}', open the link in {}", device, join_link_file(folder_, device).string());
  for (const Device& device : outline_.devices) {
    if (device.joins() && !device.is_browser())
      invitation.instructions[device.name] =
          join_instruction(device, rendezvous(), outline_.places.contains(device.name));
  }
  return invitation;
}

Outcome Session::run(const SessionOptions& options, const SessionHooks& hooks, Observer& observer,
                     const StopSource& stop) {
  const CoordinatorOptions chosen{.run = random_number(),
                                  .secret = identity_.secret(),
                                  .bindings = identity_.bindings(),
                                  .lineage = identity_.lineage(),
                                  .only_measures = options.only_measures,
                                  .profiles = options.profiles,
                                  .traces = options.traces,
                                  .privacy_secret = identity_.privacy_secret(),
                                  .draws = read_draws(folder_)};
  QueuedObserver queued(observer);
  WorkThreads threads(hooks, identity_, folder_, spool_, queued);
  queued.on_failure = [&](const Error& failure) { threads.post(event::Aborted{failure}); };
  Outcome outcome;
  std::jthread loop([&] {
    try {
      outcome = Loop(*this, chosen, threads, stop).run();
    } catch (...) {
      outcome = {.status = Outcome::Status::failed, .failure = current_error()};
    }
    queued.queue.close();
  });
  queued.queue.serve();
  loop.join();
  // A local agent's cache is in the run folder, where it would only double the weights that are on this disk.
  std::error_code ignored;
  for (const auto& agent : std::filesystem::directory_iterator(folder_ / "agents", ignored))
    std::filesystem::remove_all(agent.path() / kWeightCacheFolder, ignored);
  return outcome;
}

Outcome run_on_devices(Outline outline, const std::filesystem::path& folder, const Listening& listening,
                       const SessionOptions& options, SessionHooks hooks, Observer& observer,
                       const StopSource& stop) {
  // With nobody to ask, mistakes surface before any agent is started.
  if (outline.questions.empty()) {
    SessionStart start = hooks.prepare({}, observer);
    outline.devices = start.scheduled->experiment.devices;
    hooks.prepare = [start = std::move(start)](const Descriptions&, Observer&) { return start; };
  }
  const std::unique_ptr<FileLock> lock = lock_run_folder(folder);
  observer.on_start();
  Session session(std::move(outline), folder, listening);
  observer.on_listening(session.publish());
  Outcome outcome = session.run(options, hooks, observer, stop);
  if (outcome.failure) throw Error(*outcome.failure);
  if (outcome.status == Outcome::Status::interrupted) throw Cancelled();
  return outcome;
}

}  // namespace baton
