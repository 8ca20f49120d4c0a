#include "baton/orchestrator/coordinator/roster.h"

#include <algorithm>
#include "baton/protocol/keys.h"

namespace baton {

std::optional<Failure> Roster::objection(const std::string& key, const Hello& hello) const {
  if (!same_secret(hello.secret, secret_))
    return Failure{Code::token, "the join token is wrong for this run"};
  const Names devices = names_of(experiment_.devices);
  if (std::ranges::count(devices, hello.name) == 0) {
    return Failure{Code::placement, fmt::format("this run has no device '{}'; {}", hello.name.substr(0, 100),
                                                suggest(hello.name, devices))};
  }
  for (const auto& [name, bound] : bindings_) {
    if (name == hello.name && bound != key) {
      return Failure{
          Code::token,
          fmt::format("the name '{0}' belongs to another agent's key. Start this agent with that one's "
                      "--state folder or, if the device was wiped, run: baton release DIR {0}",
                      name)};
    }
    if (name != hello.name && bound == key)
      return Failure{
          Code::token,
          fmt::format("this agent has the same key as device '{}'; give each its own --state folder", name)};
  }
  return std::nullopt;
}

Member& Roster::add(double now_ms, const std::string& key, const std::string& host, const Hello& hello) {
  bindings_[hello.name] = key;
  const int64_t stated = experiment_.device(hello.name).memory_bytes;
  const int64_t memory_bytes =
      stated > 0 && (hello.memory_bytes <= 0 || stated < hello.memory_bytes) ? stated : hello.memory_bytes;
  return members_[hello.name] = {key,          hello.session, {host, hello.port},
                                 memory_bytes, now_ms,        {hello.name, {}, {}, memory_bytes}};
}

Member* Roster::find(const std::string& device) {
  const auto found = members_.find(device);
  return found == members_.end() ? nullptr : &found->second;
}

Member* Roster::find_by_key(const std::string& key) {
  for (auto& entry : members_) {
    if (entry.second.key == key) return &entry.second;
  }
  return nullptr;
}

Names Roster::missing(Names devices) const {
  std::erase_if(devices, [&](const std::string& name) { return members_.contains(name); });
  return devices;
}

std::vector<Offer> Roster::offers() const {
  std::vector<Offer> present;
  for (const Device& device : experiment_.devices) {
    const auto found = members_.find(device.name);
    if (found != members_.end() && !found->second.heartbeat.leaving)
      present.push_back({device.name, found->second.memory_bytes});
  }
  return present;
}

bool Roster::take(double now_ms, Member& member, const Heartbeat& heartbeat) {
  const Heartbeat last = std::exchange(member.heartbeat, heartbeat);
  member.heartbeat.leaving |= last.leaving;
  member.report.usage = heartbeat.usage;
  if (!heartbeat.busy || !last.busy || heartbeat.work != last.work) member.worked_ms = now_ms;
  return heartbeat.busy || heartbeat.work != last.work || heartbeat.usage.chunks != last.usage.chunks;
}

std::optional<Roster::Verdict> Roster::find_dead(double now_ms) {
  const int64_t timeout_ms = experiment_.recovery.heartbeat_timeout_ms;
  for (const auto& [device, member] : members_) {
    if (now_ms - member.heard_ms > static_cast<double>(timeout_ms))
      return Verdict{device, fmt::format("it was silent for {} ms", timeout_ms)};
    if (!member.heartbeat.busy ||
        member.heard_ms - member.worked_ms <= static_cast<double>(progress_timeout_ms_))
      continue;
    // If the kernel is merely slow, the next device must not be lost to it too.
    return Verdict{device,
                   fmt::format("its engine finished no kernel for {} ms",
                               std::exchange(progress_timeout_ms_, 2 * progress_timeout_ms_)),
                   true};
  }
  return std::nullopt;
}

void Roster::forgive(double pause_ms) {
  for (auto& entry : members_) {
    entry.second.heard_ms += pause_ms;
    entry.second.worked_ms += pause_ms;
  }
}

}  // namespace baton
