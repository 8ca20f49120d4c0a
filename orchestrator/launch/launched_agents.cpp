#include "baton/orchestrator/launch/launched_agents.h"

#include <algorithm>
#include <cmath>
#include <csignal>
#include <cstring>
#include <thread>
#include "baton/engine/formats/file.h"
#include "baton/engine/platform/system.h"

namespace baton {
namespace {

/// A fork copies the page tables, which takes milliseconds in an orchestrator that holds a large model.
constexpr int kForksPerPoll = 2;
constexpr double kLeaveMs = 2000;
constexpr double kCancelMs = 10'000;

/// By default sshd starts to drop connections when 10 have not logged in yet, and others may use it too.
constexpr int kLoginsPerHost = 4;
/// After this an ssh whose agent says nothing no longer holds up the others.
constexpr double kLongestLoginMs = 3000;
constexpr int kSshFailedStatus = 255;
constexpr int kRetriesBeforeFirstLogin = 6;
constexpr double kFirstBackOffMs = 250;
constexpr double kLongestBackOffMs = 15'000;

}  // namespace

std::filesystem::path LaunchedAgents::log_file(const std::string& device) const {
  return run_.folder / "agents" / device / "log";
}

void LaunchedAgents::start(const Experiment& experiment, const Device& device) {
  if (device.joins() || agents_.contains(device.name)) return;
  Agent& agent = agents_[device.name];
  agent.where = device.where;
  agent.retries.patience_ms = static_cast<double>(experiment.recovery.wait_ms);
  try {
    agent.launch = launch_of(experiment, device, run_);
    hand_over_checked_pictures(device, run_);
  } catch (const Error& failure) {
    agent.failure = failure;
  }
  // An orchestrator that crashed has left its jobs in the queue.
  if (!agent.launch.cancel.empty())
    cleanups_.push_back({.device = device.name, .command = agent.launch.cancel});
}

void LaunchedAgents::discard(const std::string& device) {
  const auto found = agents_.find(device);
  if (found == agents_.end()) return;
  Agent& agent = found->second;
  if (agent.process && !agent.process->poll()) {
    agent.process->send_signal(SIGKILL);
    cleanups_.push_back(
        {.device = device, .process = std::move(agent.process), .command = agent.launch.cancel});
  }
  agents_.erase(found);
}

void LaunchedAgents::inflict(const Experiment& experiment, const Fault& fault) {
  const auto found = agents_.find(fault.device);
  if (fault.action == Fault::Action::start) {
    if (found != agents_.end()) {
      Agent& agent = found->second;
      if (agent.is_killed || (agent.process && agent.process->poll())) discard(fault.device);
    }
    start(experiment, experiment.device(fault.device));
    return;
  }
  if (found == agents_.end()) return;
  Agent& agent = found->second;
  if (fault.action == Fault::Action::kill) {
    agent.is_killed = true;
    if (agent.process) agent.process->send_signal(SIGKILL);
    return;
  }
  agent.is_frozen = fault.action == Fault::Action::freeze;
  if (agent.process) agent.process->send_signal(agent.is_frozen ? SIGSTOP : SIGCONT);
}

std::vector<AgentExit> LaunchedAgents::poll() {
  launch_queued(advance_cleanups(kForksPerPoll));
  std::vector<AgentExit> exits;
  for (auto& [device, agent] : agents_) {
    if (std::optional<AgentExit> exit = final_exit(device, agent)) exits.push_back(*std::move(exit));
  }
  for (const AgentExit& exit : exits) agents_.erase(exit.device);
  return exits;
}

int LaunchedAgents::advance_cleanups(int budget) {
  for (Cleanup& cleanup : cleanups_) {
    if (cleanup.process && cleanup.process->poll()) cleanup.process.reset();
    if (cleanup.process) {
      if (monotonic_ms() > cleanup.deadline_ms) cleanup.process->send_signal(SIGKILL);
      continue;
    }
    if (cleanup.command.empty() || budget == 0) continue;
    --budget;
    cleanup.deadline_ms = monotonic_ms() + kCancelMs;
    try {
      make_folder(log_file(cleanup.device).parent_path());
      cleanup.process = std::make_unique<ChildProcess>(cleanup.command, log_file(cleanup.device));
    } catch (const Error&) {
      // Without that program there is nothing to cancel, and the launch says what is missing.
      cleanup.process.reset();
    }
    cleanup.command.clear();
  }
  cleanups_.remove_if([](const Cleanup& cleanup) { return !cleanup.process && cleanup.command.empty(); });
  return budget;
}

void LaunchedAgents::launch_queued(int budget) {
  std::map<std::string, int> logins_by_host;
  for (auto& [device, agent] : agents_) {
    if (!agent.is_logging_in) continue;
    agent.is_logging_in =
        monotonic_ms() < agent.launched_ms + kLongestLoginMs && !agent.log->shows_the_agent();
    if (agent.is_logging_in) ++logins_by_host[agent.launch.ssh_host];
  }
  for (auto& [device, agent] : agents_) {
    if (budget == 0) break;
    if (!may_launch(device, agent) || logins_by_host[agent.launch.ssh_host] >= kLoginsPerHost) continue;
    --budget;
    launch(device, agent);
    if (agent.is_logging_in) ++logins_by_host[agent.launch.ssh_host];
  }
}

bool LaunchedAgents::may_launch(const std::string& device, const Agent& agent) const {
  const bool is_queued = !agent.process && !agent.failure && !agent.is_killed && !agent.is_frozen;
  return is_queued && monotonic_ms() >= agent.retries.next_attempt_ms &&
         std::ranges::count(cleanups_, device, &Cleanup::device) == 0;
}

void LaunchedAgents::launch(const std::string& device, Agent& agent) const {
  const Launch& launch = agent.launch;
  try {
    make_folder(log_file(device).parent_path());
  } catch (const Error& failure) {
    agent.failure = failure;
    return;
  }
  agent.log.emplace(log_file(device));
  try {
    agent.process =
        std::make_unique<ChildProcess>(launch.command, log_file(device),
                                       ChildProcess::Options{.input = launch.input,
                                                             .closes_input = launch.is_script,
                                                             .hidden_variables = launch.hidden_variables});
  } catch (const Error& failure) {
    agent.failure = failure;
    if (failure.code() == Code::file)
      agent.failure = failure.hint("install that program, or start the agent yourself with 'launch: join'");
    return;
  }
  agent.launched_ms = monotonic_ms();
  agent.is_logging_in = !launch.ssh_host.empty();
}

std::optional<AgentExit> LaunchedAgents::final_exit(const std::string& device, Agent& agent) {
  using Cause = AgentExit::Cause;
  if (agent.failure) {
    return AgentExit{.device = device,
                     .how = fmt::format("could not be started: {}", agent.failure->what()),
                     .cause = Cause::launch,
                     .failure = agent.failure->within(fmt::format("device '{}'", device)).at(agent.where)};
  }
  if (agent.process && !agent.process->poll()) return std::nullopt;
  if (agent.is_killed) {
    return AgentExit{.device = device,
                     .how = fmt::format("was killed by signal {}", SIGKILL),
                     .cause = Cause::scripted,
                     .status = SIGKILL};
  }
  if (!agent.process) return std::nullopt;

  const int status = *agent.process->poll();
  if (status == kSshFailedStatus && !agent.launch.ssh_host.empty() && schedule_retry(agent))
    return std::nullopt;
  const std::string log = agent.log->file();
  if (status < 0) {
    return AgentExit{.device = device,
                     .how = fmt::format("was killed by signal {} ({}); {} says: {}", -status,
                                        strsignal(-status), log, agent.log->cause_of_exit("")),
                     .cause = Cause::signal,
                     .status = -status};
  }
  return AgentExit{.device = device,
                   .how = fmt::format("exited with status {}; {} says: {}", status, log,
                                      agent.log->cause_of_exit(agent.launch.remedy)),
                   .cause = Cause::status,
                   .status = status};
}

// A host that cannot be reached at the first attempt is most likely misspelt or off, which the user should
// hear at once. One that was reached before is most likely restarting, or behind a link that is down.
bool LaunchedAgents::schedule_retry(Agent& agent) {
  Retries& retries = agent.retries;
  const double now_ms = monotonic_ms();
  if (agent.log->shows_the_agent()) {
    retries.has_logged_in = true;
    retries.count = 0;
  }
  if (retries.count == 0) retries.first_failure_ms = now_ms;
  if (retries.has_logged_in) {
    const bool is_passing = agent.log->shows_a_dropped_connection() || agent.log->shows_an_unreachable_host();
    if (!is_passing || now_ms > retries.first_failure_ms + retries.patience_ms) return false;
  } else if (!agent.log->shows_a_dropped_connection() || retries.count == kRetriesBeforeFirstLogin) {
    return false;
  }
  // Each retry waits twice as long as the one before (exponential back-off).
  retries.next_attempt_ms = now_ms + std::min(std::ldexp(kFirstBackOffMs, retries.count), kLongestBackOffMs);
  ++retries.count;
  agent.process.reset();
  agent.is_logging_in = false;
  return true;
}

LaunchedAgents::~LaunchedAgents() {
  const double leave_by_ms = monotonic_ms() + kLeaveMs;
  for (const std::string& device : keys_of(agents_)) {
    const Agent& agent = agents_.at(device);
    if (agent.process) agent.process->wait(leave_by_ms - monotonic_ms());
    discard(device);
  }
  const double cancel_by_ms = monotonic_ms() + kCancelMs;
  while (!cleanups_.empty() && monotonic_ms() < cancel_by_ms) {
    advance_cleanups(kForksPerPoll);
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
}

}  // namespace baton
