#include "baton/orchestrator/launch/local_agents.h"

#include <algorithm>
#include <fstream>

#include <csignal>
#include "baton/engine/formats/file.h"
#include "baton/engine/platform/system.h"

namespace baton {
namespace {

constexpr double kLeaveMs = 2000;

std::string last_error(const std::filesystem::path& log) {
  std::ifstream lines(log);
  std::string found;
  for (std::string line; std::getline(lines, line);) {
    if (line.find("error") != std::string::npos) found = line;
  }
  return found;
}

}  // namespace

LocalAgents::LocalAgents(const Experiment& experiment, std::filesystem::path folder,
                         std::filesystem::path token_file, Address orchestrator)
    : experiment_(experiment),
      folder_(std::move(folder)),
      token_file_(std::move(token_file)),
      orchestrator_(std::move(orchestrator)) {
  for (const Device& device : experiment_.devices) {
    if (device.local) start(device);
  }
}

void LocalAgents::start(const Device& device) {
  const std::filesystem::path state = folder_ / device.name;
  make_folder(state);
  Names command = {own_executable().replace_filename("baton-agent"),
                   "--join",
                   "@" + token_file_.string(),
                   "--name",
                   device.name,
                   "--orchestrator",
                   orchestrator_.text(),
                   "--state",
                   state,
                   "--threads",
                   std::to_string(experiment_.local_threads(device))};
  for (const std::filesystem::path& data : device.data_folders)
    command.insert(command.end(), {"--data", data});
  children_.try_emplace(device.name, command, state / "log");
}

void LocalAgents::inflict(const Fault& fault) {
  const auto child = children_.find(fault.device);
  if (fault.action == Fault::Action::start) {
    if (child != children_.end() && child->second.poll()) children_.erase(child);
    return start(experiment_.device(fault.device));
  }
  if (child == children_.end() || child->second.poll()) return;
  if (fault.action != Fault::Action::kill) {
    kill(child->second.pid(), fault.action == Fault::Action::freeze ? SIGSTOP : SIGCONT);
    return;
  }
  kill(child->second.pid(), SIGKILL);
  child->second.wait(kLeaveMs);
}

LocalAgents::~LocalAgents() {
  const double deadline_ms = monotonic_ms() + kLeaveMs;
  for (auto& entry : children_) entry.second.wait(deadline_ms - monotonic_ms());
}

std::vector<Coordinator::Exited> LocalAgents::poll() {
  std::vector<Coordinator::Exited> ended;
  for (auto& [device, child] : children_) {
    const std::optional<int> status = child.poll();
    if (!status) continue;
    const std::filesystem::path log = folder_ / device / "log";
    ended.push_back({device,
                     *status < 0 ? fmt::format("was killed by signal {}", -*status)
                                 : fmt::format("exited with status {}; {} says: {}", *status, log.string(),
                                               last_error(log)),
                     *status < 0});
  }
  for (const auto& exited : ended) children_.erase(exited.device);
  return ended;
}

}  // namespace baton
