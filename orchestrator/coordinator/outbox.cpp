#include "baton/orchestrator/coordinator/outbox.h"

#include <array>
#include <utility>

#include "baton/engine/base/units.h"

namespace baton {

std::string_view work::activity_of(const Task& task) {
  static constexpr auto kActivities = std::to_array<std::string_view>(
      {"pooling the owners' surveys", "blinding ids", "reading the experiment and its data", "planning",
       "comparing placements", "hashing the weights", "loading a batch", "opening the cache",
       "writing the cache", "averaging the clients' gradients", "inspecting an upload",
       "averaging the clients' weights", "unmasking the clients' sum", "exporting the final model",
       "recording a device's key", "recording the privacy budget", "writing a checkpoint",
       "writing the results"});
  static_assert(kActivities.size() == std::variant_size_v<Task>);
  return kActivities.at(task.index());
}

void Outbox::set_time(double now_ms) {
  // Ticks come many times within a heartbeat timeout, so a gap this long means that the process was stopped.
  const double gap_ms = now_ms - now_ms_;
  if (gap_ms > static_cast<double>(recovery_.heartbeat_timeout_ms) / 2) paused_ms_ += gap_ms;
  now_ms_ = now_ms;
}

work::Id Outbox::ask(work::Task task) {
  const work::Id id{++requests_};
  pending_[id] = {.activity = work::activity_of(task), .asked_ms = awake_ms()};
  add(work::Request{id, std::move(task)});
  return id;
}

void Outbox::report_slow_work() {
  const auto oldest = pending_.upper_bound(reported_slow_);
  if (oldest == pending_.end()) return;
  const double taken_ms = awake_ms() - oldest->second.asked_ms;
  if (taken_ms <= static_cast<double>(recovery_.progress_timeout_ms)) return;
  // The requests behind it wait for the same reason, and would only repeat the line.
  reported_slow_ = work::Id{requests_};
  note({.kind = EventKind::slow,
        .detail =
            fmt::format("{} has taken {} so far", oldest->second.activity, format_seconds(taken_ms / 1000))});
}

void Outbox::report_crossings() {
  report(std::move(crossed_));
  crossed_ = {};
}

Effects Outbox::take() { return std::exchange(effects_, {}); }

}  // namespace baton
