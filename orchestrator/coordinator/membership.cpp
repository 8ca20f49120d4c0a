#include "baton/orchestrator/coordinator/membership.h"

#include <algorithm>

#include "baton/protocol/transport/keys.h"

#include "baton/orchestrator/planner/offers.h"

namespace baton {

Membership::Membership(const Outline& outline, std::string secret, Bindings bindings, Outbox& outbox)
    : outbox_(outbox),
      recovery_(outline.recovery),
      secret_(std::move(secret)),
      bindings_(std::move(bindings)) {
  for (const Device& device : outline.devices) devices_[device.name] = device;
}

std::optional<Failure> Membership::objection(const std::string& key, const Hello& hello) const {
  if (!same_secret(hello.secret, secret_))
    return Failure{Code::token, "the join token is wrong for this run"};
  if (!devices_.contains(hello.name)) {
    return Failure{Code::placement, fmt::format("this run has no device '{}'; {}", hello.name.substr(0, 100),
                                                suggest(hello.name, keys_of(devices_)))};
  }
  for (const auto& [name, bound_key] : bindings_) {
    if (name == hello.name && bound_key != key) {
      return Failure{
          Code::token,
          fmt::format("the name '{0}' belongs to another agent's key. Start this agent with that one's "
                      "--state folder or, if the device was wiped, run: baton release DIR {0}",
                      name)};
    }
    if (name != hello.name && bound_key == key) {
      return Failure{
          Code::token,
          fmt::format("this agent has the same key as device '{}'; give each its own --state folder", name)};
    }
  }
  return std::nullopt;
}

void Membership::greet(const AgentMessage& delivery, const Hello& hello) {
  if (std::optional<Failure> failure = objection(delivery.key, hello)) {
    outbox_.note({.kind = EventKind::refused,
                  .detail = fmt::format("an agent at {}: {}", delivery.host, failure->message)});
    outbox_.add(effect::Refuse{delivery.key, {.message = *std::move(failure)}});
    return;
  }
  if (const auto known = members_.find(hello.name); known != members_.end()) {
    const bool is_repeated = known->second.key == delivery.key && known->second.session == hello.session;
    if (is_repeated) return;
    lose(hello.name, "it dialled again, so its connection had failed");
  }
  // Possible only after `baton release` has freed the name under which this key is still in the run.
  if (const Member* twin = find_by_key(delivery.key))
    lose(std::string(twin->name()), fmt::format("its agent has joined as '{}'", hello.name));

  if (bindings_.emplace(hello.name, delivery.key).second)
    unwritten_bindings_[outbox_.ask(work::Bind{hello.name, delivery.key})] = hello.name;

  const int64_t memory_bytes = lower_limit(device(hello.name).memory_bytes, hello.memory_bytes);
  const Member& member =
      members_[hello.name] = {.key = delivery.key,
                              .session = hello.session,
                              .address = {delivery.host, hello.port},
                              .memory_bytes = memory_bytes,
                              .disk_bytes = hello.disk_bytes,
                              .report = {.device = hello.name, .limit_bytes = memory_bytes},
                              .heard_ms = outbox_.awake_ms(),
                              .worked_ms = outbox_.awake_ms()};
  names_by_key_[delivery.key] = hello.name;
  exits_.erase(hello.name);
  outbox_.add(effect::Admit{delivery.key});
  outbox_.note({.kind = EventKind::joined, .device = hello.name, .pid = hello.pid});
  outbox_.report(member.report);
  send(hello.name, Welcome{.heartbeat_timeout_ms = recovery_.heartbeat_timeout_ms,
                           .session = hello.session,
                           .patience_ms = recovery_.wait_ms});
  announce({Change::Kind::joined, hello.name});
}

bool Membership::take_binding(const work::Answer& answer) {
  const auto binding = unwritten_bindings_.extract(answer.id);
  if (binding.empty()) return false;
  // The binding still holds in memory, so a full disk need not turn the device away or end the run.
  if (const auto* failure = std::get_if<Error>(&answer.result))
    outbox_.note({.kind = EventKind::binding_failed, .device = binding.mapped(), .detail = failure->what()});
  return true;
}

void Membership::keep_only(const std::vector<Device>& devices) {
  devices_.clear();
  for (const Device& device : devices) devices_[device.name] = device;
  for (const std::string& name : keys_of(members_)) {
    if (!devices_.contains(name)) dismiss(name, Stop{"this command does not need it"});
  }
  std::erase_if(changes_, [&](const Change& change) { return !devices_.contains(change.device); });
}

Member* Membership::find_by_key(const std::string& key) {
  const auto name = names_by_key_.find(key);
  return name == names_by_key_.end() ? nullptr : &members_.at(name->second);
}

Names Membership::missing(Names devices) const {
  std::erase_if(devices, [&](const std::string& name) { return has(name); });
  return devices;
}

void Membership::send(const std::string& device, Message message) {
  const auto member = members_.find(device);
  if (member == members_.end()) return;
  count_crossing(outbox_.crossed().senders[Party::orchestrator()], Party::device(device), message);
  outbox_.add(effect::Send{member->second.key,
                           {.run = outbox_.run(),
                            .generation = outbox_.generation(),
                            .message = std::move(message),
                            .session = member->second.session}});
}

void Membership::dismiss(const std::string& device, Message last_words) {
  if (!has(device)) return;
  send(device, std::move(last_words));
  // The node outlives this function's last use of `device`, which may be the member's own name.
  const auto member = members_.extract(device);
  outbox_.add(effect::Dismiss{member.mapped().key});
  names_by_key_.erase(member.mapped().key);
  announce({Change::Kind::gone, device});
}

void Membership::lose(const std::string& device, const std::string& why, Message last_words) {
  if (!has(device)) return;
  outbox_.note({.kind = EventKind::lost, .device = device, .step = step_, .detail = why});
  // Its links broke with it, and not by themselves.
  std::erase_if(link_losses_, [&](const auto& entry) {
    return entry.first.first == device || entry.first.second == device;
  });
  dismiss(device, std::move(last_words));
  changes_.back().why = why;
}

void Membership::lose_with_link(const std::string& client, const std::string& server) {
  const int losses = link_losses_[std::minmax(client, server)] + 1;
  lose(client, fmt::format("its link to '{}' broke", server));
  link_losses_[std::minmax(client, server)] = losses;
}

void Membership::take_exit(const AgentExit& exit) {
  exits_.insert_or_assign(exit.device, exit);
  lose(exit.device, "its agent " + exit.how);
}

const AgentExit* Membership::exit_of(const std::string& device) const {
  const auto exit = exits_.find(device);
  return exit == exits_.end() ? nullptr : &exit->second;
}

void Membership::let_leave(const std::string& device, const std::string& why) {
  if (!has(device)) return;
  outbox_.note({.kind = EventKind::left, .device = device, .step = step_});
  dismiss(device, Stop{why});
}

bool Membership::take_heartbeat(Member& member, const Heartbeat& heartbeat) {
  const Heartbeat last = member.heartbeat;
  member.heartbeat = heartbeat;
  // Heartbeats may be reordered, and an agent never takes its leaving back.
  member.heartbeat.leaving |= last.leaving;
  if (heartbeat.leaving && !last.leaving) announce({Change::Kind::leaving, member.name()});

  const bool has_worked = heartbeat.work != last.work;
  if (has_worked || !heartbeat.busy || !last.busy) member.worked_ms = outbox_.awake_ms();
  member.report.usage = heartbeat.usage;
  outbox_.report(member.report);
  return has_worked || heartbeat.busy || heartbeat.usage.chunks != last.usage.chunks;
}

void Membership::lose_if_dead(const Member& member) {
  if (outbox_.awake_ms() - member.heard_ms > static_cast<double>(recovery_.heartbeat_timeout_ms)) {
    lose(member.name(), fmt::format("it was silent for {} ms", recovery_.heartbeat_timeout_ms));
    return;
  }
  const bool is_stuck = member.heartbeat.busy && member.heard_ms - member.worked_ms >
                                                     static_cast<double>(recovery_.progress_timeout_ms);
  if (!is_stuck) return;
  const std::string why =
      fmt::format("its engine finished no kernel for {} ms", recovery_.progress_timeout_ms);
  // If the kernel is merely slow, the next device must not be lost to it too.
  recovery_.progress_timeout_ms *= 2;
  lose(member.name(), why, Failure{Code::lost, why});
}

bool Membership::tick() {
  // Losing a member erases it, so the iterator moves on first.
  for (auto next = members_.begin(); next != members_.end();) lose_if_dead((next++)->second);
  if (outbox_.now_ms() < next_heartbeat_ms_) return false;
  next_heartbeat_ms_ = outbox_.now_ms() + heartbeat_interval_ms(recovery_.heartbeat_timeout_ms);
  for (const auto& [name, member] : members_) send(name, Heartbeat{});
  return true;
}

Change Membership::next_change() {
  Change change = std::move(changes_.front());
  changes_.pop_front();
  return change;
}

bool Membership::is_relayed(const std::string& a, const std::string& b) const {
  constexpr int kLossesBeforeRelay = 2;
  const auto losses = link_losses_.find(std::minmax(a, b));
  return losses != link_losses_.end() && losses->second >= kLossesBeforeRelay;
}

void Membership::check_invariants() const {
  BATON_CHECK(changes_.empty());
  BATON_CHECK(names_by_key_.size() == members_.size());
  for (const auto& [name, member] : members_) {
    BATON_CHECK(devices_.contains(name) && member.name() == name);
    BATON_CHECK(names_by_key_.at(member.key) == name);
  }
  for (const auto& [id, device] : unwritten_bindings_) BATON_CHECK(outbox_.is_pending(id));
}

}  // namespace baton
