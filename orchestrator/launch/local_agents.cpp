#include "baton/orchestrator/launch/local_agents.h"

#include <algorithm>
#include <fstream>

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

int local_threads(const Device& device, const std::vector<Device>& devices) {
  const auto sharing = static_cast<int>(std::ranges::count(devices, true, &Device::local));
  return device.threads > 0 ? device.threads : std::max(1, available_cores() / std::max(sharing, 1));
}

LocalAgents::LocalAgents(const std::vector<Device>& devices, std::filesystem::path folder,
                         const std::filesystem::path& token_file, const Address& orchestrator)
    : folder_(std::move(folder)) {
  for (const Device& device : devices) {
    if (!device.local) continue;
    const std::filesystem::path state = folder_ / device.name;
    make_folder(state);
    const int threads = local_threads(device, devices);
    children_.try_emplace(device.name,
                          Names{own_executable().replace_filename("baton-agent"), "--join",
                                "@" + token_file.string(), "--name", device.name, "--orchestrator",
                                orchestrator.text(), "--state", state, "--threads", std::to_string(threads)},
                          state / "log");
  }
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
    ended.push_back({device, *status < 0 ? fmt::format("was killed by signal {}", -*status)
                                         : fmt::format("exited with status {}; {} says: {}", *status,
                                                       log.string(), last_error(log))});
  }
  for (const auto& exited : ended) children_.erase(exited.device);
  return ended;
}

}  // namespace baton
