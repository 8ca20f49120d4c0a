#include "baton/orchestrator/launch/launched_agents.h"

#include <csignal>
#include <fstream>
#include "baton/engine/formats/file.h"
#include "baton/engine/platform/system.h"

namespace baton {
namespace {

constexpr double kLeaveMs = 2000;

}  // namespace

LaunchedAgents::Running::Running(Launch how, std::filesystem::path file)
    : launch(std::move(how)), log(std::move(file)) {
  make_folder(log.parent_path());
  cancel();
  if (std::error_code ignored; std::filesystem::exists(log, ignored))
    log_start = std::filesystem::file_size(log, ignored);
  process.emplace(launch.command, log,
                  ChildProcess::Streams{.input = launch.input, .closes_input = launch.is_script});
}

LaunchedAgents::Running::~Running() {
  if (!process->poll()) cancel();
}

void LaunchedAgents::Running::cancel() const {
  constexpr double kCancelMs = 10'000;
  try {
    if (!launch.cancel.empty()) ChildProcess(launch.cancel, log).wait(kCancelMs);
  } catch (const Error&) {
    // Without that program there is nothing to cancel, and the launch says what is missing.
    return;
  }
}

// The agent's own error says the most. Else a launcher's first complaint is the cause of its later ones.
std::string LaunchedAgents::Running::last_words() const {
  std::ifstream lines(log);
  lines.seekg(static_cast<std::streamoff>(log_start));
  std::string own;
  std::string complaint;
  std::string last = "nothing";
  for (std::string line; std::getline(lines, line);) {
    if (line.ends_with('\r')) line.pop_back();
    if (line.starts_with("  ") && !own.empty() && own == last) return own + ";" + line.substr(1);
    if (line.find("error[") != std::string::npos) own = line;
    if (complaint.empty() && line.find("error") != std::string::npos &&
        line.find("task 0: Exited") == std::string::npos)
      complaint = line;
    if (!line.empty()) last = line;
  }
  if (!own.empty()) return own;
  return (complaint.empty() ? last : complaint) + (launch.remedy.empty() ? "" : "; " + launch.remedy);
}

void LaunchedAgents::start(const Experiment& experiment, const Device& device) {
  if (device.joins() || running_.contains(device.name)) return;
  try {
    running_.try_emplace(device.name, launch_of(experiment, device, run_),
                         run_.folder / "agents" / device.name / "log");
  } catch (const Error& failure) {
    throw failure.within(fmt::format("device '{}'", device.name))
        .at(device.where)
        .hint("install that program, or start the agent yourself with 'launch: join'");
  }
}

void LaunchedAgents::inflict(const Experiment& experiment, const Fault& fault) {
  const auto found = running_.find(fault.device);
  const bool runs = found != running_.end() && !found->second.process->poll();
  if (fault.action == Fault::Action::start) {
    if (!runs) discard(fault.device);
    return start(experiment, experiment.device(fault.device));
  }
  if (!runs) return;
  ChildProcess& process = *found->second.process;
  if (fault.action != Fault::Action::kill) {
    kill(process.pid(), fault.action == Fault::Action::freeze ? SIGSTOP : SIGCONT);
    return;
  }
  kill(process.pid(), SIGKILL);
  process.wait(kLeaveMs);
}

LaunchedAgents::~LaunchedAgents() {
  const double deadline_ms = monotonic_ms() + kLeaveMs;
  for (auto& entry : running_) entry.second.process->wait(deadline_ms - monotonic_ms());
}

std::vector<Coordinator::Exited> LaunchedAgents::poll() {
  std::vector<Coordinator::Exited> ended;
  for (auto& [device, agent] : running_) {
    const std::optional<int> status = agent.process->poll();
    if (!status) continue;
    ended.push_back({device,
                     *status < 0 ? fmt::format("was killed by signal {}", -*status)
                                 : fmt::format("exited with status {}; {} says: {}", *status,
                                               agent.log.string(), agent.last_words()),
                     *status < 0});
  }
  for (const auto& exited : ended) discard(exited.device);
  return ended;
}

}  // namespace baton
