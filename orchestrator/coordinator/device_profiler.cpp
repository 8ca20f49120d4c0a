#include "baton/orchestrator/coordinator/device_profiler.h"

#include <algorithm>
#include <utility>

namespace baton {

Probe DeviceProfiler::pace_probe(const std::string& device) const {
  return {.optimizers = schedule_.segments()[0].phase->training.optimizers, .resources = resources(device)};
}

Resources DeviceProfiler::resources(const std::string& device) const {
  Resources found = membership_.device(device).resources();
  if (without_gpu_.contains(device)) found.backend = "cpu";
  return found;
}

void DeviceProfiler::give_up_gpu(const std::string& device) {
  without_gpu_.insert(device);
  known_.erase(device);
  // A client is not measured again, and keeps these figures.
  Profile& profile = fleet_.profiles.at(device);
  profile.backend = "cpu";
  profile.free_bytes = std::exchange(profile.cpu_free_bytes, 0);
}

void DeviceProfiler::probe(double now_ms, const std::string& device, std::vector<Peer> peers) {
  Probe request = pace_probe(device);
  request.kernels = kernels_;
  request.peers = std::move(peers);
  asked_ms_[device] = now_ms;
  membership_.send(device, std::move(request));
}

void DeviceProfiler::watch_spare(double now_ms, const Member& spare, bool follows_pace) {
  constexpr double kIntervalMs = 4000;
  const std::string& device = spare.name();
  const auto asked = asked_ms_.find(device);
  const bool was_asked = asked != asked_ms_.end();
  if (spare.heartbeat.busy || (was_asked && now_ms < asked->second + kIntervalMs)) return;
  if (!was_asked || !knows(device)) {
    probe(now_ms, device);
  } else if (follows_pace) {
    asked->second = now_ms;
    membership_.send(device, pace_probe(device));
  }
}

bool DeviceProfiler::take(const std::string& device, Profile profile) {
  profile.pace *= calibration_;
  if (profile.seconds.size() != kernels_.nodes.size()) {
    set_pace(device, profile.pace);
    return false;
  }
  fleet_.profiles[device] = std::move(profile);
  return true;
}

void DeviceProfiler::take(const std::string& device, const LinkReport& report) {
  const Party reporter = Party::device(device);
  for (const auto& [party, speed] : report.links) {
    // An agent names the other end itself, so only names that the run knows are taken.
    if (party.is_orchestrator() || fleet_.profiles.contains(party.name()))
      fleet_.links[std::minmax(reporter, party)] = speed;
  }
  if (!fleet_.profiles.contains(device)) return;
  known_.insert(device);
  membership_.announce({Change::Kind::measured, device});
}

void DeviceProfiler::set_pace(const std::string& device, double pace) {
  if (const auto profile = fleet_.profiles.find(device); profile != fleet_.profiles.end())
    profile->second.pace = pace;
}

void DeviceProfiler::calibrate(double factor) {
  calibration_ *= factor;
  for (auto& [device, profile] : fleet_.profiles) profile.pace *= factor;
}

}  // namespace baton
