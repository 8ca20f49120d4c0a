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

std::optional<std::string> Membership::objection_to_token(const std::string& name,
                                                          const std::string& secret) const {
  const auto is_it = [&](const std::string& known) { return same_secret(secret, known); };
  for (const auto& [device, entry] : invitations_.entries) {
    if (std::ranges::any_of(entry.revoked, is_it))
      return fmt::format("the token of '{}' has been revoked", device);
    if (!entry.secret || !is_it(*entry.secret)) continue;
    if (device == name) return std::nullopt;
    return fmt::format("this token admits only the device '{}'", device);
  }
  if (!is_it(secret_)) return "the join token is wrong for this run";
  // Baton starts its own agents with the common token.
  const auto entry = invitations_.entries.find(name);
  if (entry == invitations_.entries.end() || !devices_.contains(name) || !device(name).joins())
    return std::nullopt;
  if (!entry->second.secret) return fmt::format("the admission of '{}' has been revoked", name);
  return fmt::format("'{}' has been invited, so it joins only with its own token", name);
}

void Membership::take(Invitations invitations) {
  if (invitations.serial <= invitations_.serial) return;
  invitations_ = std::move(invitations);
  for (const auto& [name, entry] : invitations_.entries) {
    const Member* member = find(name);
    // One that came with the common token before it was invited may stay.
    if (member == nullptr || (entry.secret && same_secret(member->secret, secret_))) continue;
    if (const std::optional<std::string> why = objection_to_token(name, member->secret))
      lose(name, *why, Failure{Code::token, *why});
  }
}

Member* Membership::find(const std::string& device) {
  for (auto* agents : {&members_, &applicants_}) {
    if (const auto found = agents->find(device); found != agents->end()) return &found->second;
  }
  return nullptr;
}

void Membership::screen(const Names& devices, const Names& trusted) {
  screened_ = {devices.begin(), devices.end()};
  for (const std::string& device : devices) {
    if (has(device) && std::ranges::count(trusted, device) == 0) applicants_.insert(members_.extract(device));
    if (applicants_.contains(device)) announce({Change::Kind::applied, device});
  }
}

void Membership::let_in(const std::string& device) {
  members_.insert(applicants_.extract(device));
  announce({Change::Kind::joined, device});
}

std::optional<Failure> Membership::objection(const std::string& key, const Hello& hello) const {
  if (std::optional<std::string> why = objection_to_token(hello.name, hello.secret))
    return Failure{Code::token, *std::move(why)};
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
  if (const Member* known = find(hello.name)) {
    const bool is_repeated = known->key == delivery.key && known->session == hello.session;
    if (is_repeated) return;
    lose(hello.name, "it dialled again, so its connection had failed");
  }
  // Possible only after `baton release` has freed the name under which this key is still in the run.
  if (const Member* twin = find_by_key(delivery.key))
    lose(std::string(twin->name()), fmt::format("its agent has joined as '{}'", hello.name));

  if (bindings_.emplace(hello.name, delivery.key).second)
    unwritten_bindings_[outbox_.ask(work::Bind{hello.name, delivery.key})] = hello.name;

  const int64_t memory_bytes = lower_limit(device(hello.name).memory_bytes, hello.memory_bytes);
  const bool is_screened = screened_.contains(hello.name);
  const Member& member = (is_screened ? applicants_ : members_)[hello.name] = {
      .key = delivery.key,
      .secret = hello.secret,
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
  announce({is_screened ? Change::Kind::applied : Change::Kind::joined, hello.name});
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
  return name == names_by_key_.end() ? nullptr : find(name->second);
}

Names Membership::missing(Names devices) const {
  std::erase_if(devices, [&](const std::string& name) { return has(name); });
  return devices;
}

void Membership::send(const std::string& device, Message message) {
  const Member* member = find(device);
  if (member == nullptr) return;
  count_crossing(outbox_.crossed().senders[Party::orchestrator()], Party::device(device), message);
  outbox_.add(effect::Send{member->key,
                           {.run = outbox_.run(),
                            .generation = outbox_.generation(),
                            .message = std::move(message),
                            .session = member->session}});
}

void Membership::dismiss(const std::string& device, Message last_words) {
  if (find(device) == nullptr) return;
  send(device, std::move(last_words));
  const bool was_member = has(device);
  // The node outlives this function's last use of `device`, which may be the member's own name.
  const auto member = (was_member ? members_ : applicants_).extract(device);
  outbox_.add(effect::Dismiss{member.mapped().key});
  names_by_key_.erase(member.mapped().key);
  if (was_member) announce({Change::Kind::gone, device});
}

void Membership::lose(const std::string& device, const std::string& why, Message last_words) {
  if (find(device) == nullptr) return;
  const bool was_member = has(device);
  outbox_.note({.kind = EventKind::lost, .device = device, .step = step_, .detail = why});
  // Its links broke with it, and not by themselves.
  std::erase_if(link_losses_, [&](const auto& entry) {
    return entry.first.first == device || entry.first.second == device;
  });
  dismiss(device, std::move(last_words));
  if (was_member) changes_.back().why = why;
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
  if (find(device) == nullptr) return;
  outbox_.note({.kind = EventKind::left, .device = device, .step = step_});
  dismiss(device, Stop{why});
}

bool Membership::take_heartbeat(Member& member, const Heartbeat& heartbeat) {
  const Heartbeat last = member.heartbeat;
  member.heartbeat = heartbeat;
  // Heartbeats may be reordered, and an agent never takes its leaving back.
  member.heartbeat.leaving |= last.leaving;
  if (heartbeat.leaving && !last.leaving && has(member.name()))
    announce({Change::Kind::leaving, member.name()});
  if (heartbeat.awaits_owner && !last.awaits_owner)
    outbox_.note(
        {.kind = EventKind::waiting, .device = member.name(), .detail = "its owner has yet to approve"});
  if (!heartbeat.awaits_owner && last.awaits_owner)
    outbox_.note({.kind = EventKind::answered, .device = member.name()});

  const bool has_worked = heartbeat.work != last.work;
  if (has_worked || heartbeat.awaits_owner || !heartbeat.busy || !last.busy)
    member.worked_ms = outbox_.awake_ms();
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

std::optional<Standing> Membership::standing_of(const std::string& name) const {
  if (!is_listed(name) || !device(name).is_browser()) return std::nullopt;
  const auto own = shown_.layers.find(name);
  return Standing{.layers = own == shown_.layers.end() ? "" : own->second,
                  .step = step_,
                  .steps = shown_.steps,
                  .loss = shown_.loss};
}

bool Membership::tick() {
  // Losing a member erases it, so the iterator moves on first.
  for (auto* agents : {&members_, &applicants_}) {
    for (auto next = agents->begin(); next != agents->end();) lose_if_dead((next++)->second);
  }
  if (outbox_.now_ms() < next_heartbeat_ms_) return false;
  next_heartbeat_ms_ = outbox_.now_ms() + heartbeat_interval_ms(recovery_.heartbeat_timeout_ms);
  for (const auto* agents : {&members_, &applicants_}) {
    for (const auto& [name, member] : *agents) send(name, Heartbeat{.standing = standing_of(name)});
  }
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
  BATON_CHECK(names_by_key_.size() == members_.size() + applicants_.size());
  for (const auto& [name, applicant] : applicants_) BATON_CHECK(screened_.contains(name) && !has(name));
  for (const auto& [name, member] : members_) {
    BATON_CHECK(devices_.contains(name) && member.name() == name);
    BATON_CHECK(names_by_key_.at(member.key) == name);
  }
  for (const auto& [id, device] : unwritten_bindings_) BATON_CHECK(outbox_.is_pending(id));
}

}  // namespace baton
