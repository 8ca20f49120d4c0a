#include "baton/orchestrator/coordinator/surveyor.h"

#include <algorithm>

namespace baton {

Probe Surveyor::probe_for(const std::string& device) const {
  const Device& limits = program_.experiment().device(device);
  return {catalog_.kernels(),
          program_.segments()[0].phase->training.optimizers,
          {limits.threads, limits.memory_bytes, limits.backend}};
}

Surveyor::Messages Surveyor::begin(const DevicePairs& relayed) {
  surveyed_ = keys_of(roster_.members());
  awaited_ = {surveyed_.begin(), surveyed_.end()};
  times_links_ = false;
  Messages messages;
  for (const auto& [device, member] : roster_.members()) {
    Probe probe = probe_for(device);
    probe.peers = peers_of(program_.experiment(), member, surveyed_, roster_, relayed);
    messages.emplace_back(device, std::move(probe));
    asked_ms_[device] = 0;
  }
  return messages;
}

// The pairs grow with the square of the devices, so with many, and for clients, only the links to the
// orchestrator are timed.
Surveyor::Messages Surveyor::ask_for_links() {
  constexpr size_t kMostPaired = 16;
  times_links_ = true;
  awaited_ = {surveyed_.begin(), surveyed_.end()};
  Names paired = surveyed_;
  std::erase_if(paired,
                [&](const std::string& device) { return program_.experiment().client(device) != nullptr; });
  Messages messages;
  for (const std::string& device : surveyed_) {
    MeasureLinks request{{Party::orchestrator()}};
    const auto own = static_cast<size_t>(std::ranges::find(paired, device) - paired.begin());
    // Each takes the half of the others that follow it in a ring, so no two start on the same one.
    for (size_t step = 1; own < paired.size() && paired.size() <= kMostPaired && 2 * step <= paired.size();
         ++step) {
      if (2 * step < paired.size() || own < step)
        request.parties.push_back(Party::device(paired[(own + step) % paired.size()]));
    }
    messages.emplace_back(device, std::move(request));
  }
  return messages;
}

Surveyor::Messages Surveyor::watch_spares(double now_ms, const Names& working, bool follows_pace) {
  constexpr double kIntervalMs = 4000;
  Messages messages;
  for (const auto& [device, member] : roster_.members()) {
    const auto asked = asked_ms_.find(device);
    const bool is_new = asked == asked_ms_.end() || !knows(device);
    if ((!is_new && !follows_pace) || member.heartbeat.busy ||
        (asked != asked_ms_.end() && now_ms < asked->second + kIntervalMs) ||
        std::ranges::count(working, device) > 0)
      continue;
    asked_ms_[device] = now_ms;
    Probe probe = probe_for(device);
    if (!is_new) probe.kernels = {};
    messages.emplace_back(device, std::move(probe));
  }
  return messages;
}

Surveyor::Messages Surveyor::take(const std::string& device, Profile profile) {
  profile.pace *= calibration_;
  if (profile.seconds.size() != catalog_.kernels().nodes.size()) {
    set_pace(device, profile.pace);
    return {};
  }
  fleet_.profiles[device] = std::move(profile);
  if (!is_surveying()) return {{device, MeasureLinks{{Party::orchestrator()}}}};
  return !times_links_ && awaited_.erase(device) > 0 && awaited_.empty() ? ask_for_links() : Messages{};
}

void Surveyor::take(const std::string& device, const LinkReport& report) {
  for (const auto& [party, speed] : report.links) {
    if (party.is_orchestrator() || fleet_.profiles.contains(party.name()))
      fleet_.links[std::minmax({Party::device(device), party})] = speed;
  }
  if (fleet_.profiles.contains(device)) known_.insert(device);
  if (times_links_) awaited_.erase(device);
}

void Surveyor::set_pace(const std::string& device, double pace) {
  if (const auto found = fleet_.profiles.find(device); found != fleet_.profiles.end())
    found->second.pace = pace;
}

void Surveyor::calibrate(double factor) {
  calibration_ *= factor;
  for (auto& entry : fleet_.profiles) entry.second.pace *= factor;
}

}  // namespace baton
