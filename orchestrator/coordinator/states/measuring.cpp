#include "baton/orchestrator/coordinator/states/measuring.h"

#include <algorithm>

#include "baton/orchestrator/coordinator/plans.h"

namespace baton {

Measuring::Measuring(RunState& run, Names devices)
    : run_(run),
      devices_(std::move(devices)),
      paired_(devices_),
      awaited_(devices_.begin(), devices_.end()),
      moved_ms_(run.outbox.awake_ms()) {
  // The pairs grow with the square of the devices. So for clients, and where there are many devices, only the
  // links to the orchestrator are timed.
  constexpr size_t kMostPaired = 16;
  std::erase_if(paired_, [&](const std::string& device) { return run.is_client(device); });
  if (paired_.size() > kMostPaired) paired_.clear();

  run.outbox.begin_generation();
  run.outbox.note({.kind = EventKind::measuring});
  const uint64_t link = run.outbox.new_link();
  for (const std::string& device : devices_) {
    const bool is_paired = std::ranges::count(paired_, device) > 0;
    run.profiler.probe(run.outbox.now_ms(), device,
                       is_paired ? peers_of(run, device, paired_, link) : std::vector<Peer>{});
  }
}

void Measuring::ask_for_links() {
  part_ = Part::links;
  awaited_ = {devices_.begin(), devices_.end()};
  std::map<std::string, MeasureLinks> requests;
  for (const std::string& device : devices_) requests[device].parties = {Party::orchestrator()};
  // Each takes the half of the others that follow it in a ring, so no two start on the same one. Of two that
  // are opposite each other, the first does.
  const size_t count = paired_.size();
  for (size_t own = 0; own < count; ++own) {
    for (size_t distance = 1; 2 * distance <= count; ++distance) {
      const bool is_opposite = 2 * distance == count;
      if (!is_opposite || own < distance)
        requests[paired_[own]].parties.push_back(Party::device(paired_[(own + distance) % count]));
    }
  }
  for (auto& [device, request] : requests) run_.membership.send(device, std::move(request));
}

void Measuring::take_change(const Change& change) {
  if (change.kind != Change::Kind::gone) return;
  // Another device may be timing its link to this one, and would wait for it in vain.
  if (std::ranges::count(paired_, change.device) > 0) leave_for(next::Wait{});
  std::erase(devices_, change.device);
  awaited_.erase(change.device);
}

void Measuring::hear(Member& member, Message& message) {
  const std::string& device = member.name();
  note_work(member);
  if (auto* profile = std::get_if<Profile>(&message)) {
    const bool has_kernels = run_.profiler.take(device, std::move(*profile));
    if (has_kernels && part_ == Part::kernels) awaited_.erase(device);
  } else if (const auto* links = std::get_if<LinkReport>(&message)) {
    run_.profiler.take(device, *links);
    if (part_ == Part::links) awaited_.erase(device);
  } else if (const auto* failure = std::get_if<Failure>(&message)) {
    run_.take_failure_of_idle(device, *failure);
  }
}

void Measuring::note_work(const Member& member) {
  if (awaited_.contains(member.name())) moved_ms_ = run_.outbox.awake_ms();
}

void Measuring::tick() {
  if (run_.outbox.awake_ms() - moved_ms_ <= run_.recoveries.stall_ms()) return;
  run_.recoveries.reconnect(devices_, run_.membership);
  const auto grace_ms = static_cast<double>(run_.experiment().recovery.heartbeat_timeout_ms);
  leave_for(next::Wait{.expected = devices_, .grace_ms = grace_ms});
}

void Measuring::advance() {
  if (awaited_.empty() && part_ == Part::kernels) ask_for_links();
  if (awaited_.empty()) leave_for(next::Wait{});
}

void Measuring::check_invariants() const {
  BATON_CHECK(!awaited_.empty());
  for (const std::string& device : devices_) BATON_CHECK(run_.membership.has(device));
}

}  // namespace baton
