#include "baton/protocol/metrics/device_meter.h"

#include <algorithm>

namespace baton {

void DeviceMeter::take(double time_s, const Usage& usage) {
  constexpr double kRecentS = 10;
  // Heartbeats and snapshots take different connections, so one may overtake the other.
  if (usage.sent_bytes < reported_.sent_bytes) {
    const bool is_same_process = time_s_.has_value();
    if (is_same_process) return;
    // A new agent counts from zero.
    reported_ = {};
  }
  Usage next = usage;
  const auto follow = [&](auto Usage::*total) {
    next.*total = usage_.*total + (usage.*total > reported_.*total ? usage.*total - reported_.*total : 0);
  };
  for (const auto total : {&Usage::sent_bytes, &Usage::received_bytes, &Usage::relayed_bytes}) follow(total);
  for (const auto total : {&Usage::computing_s, &Usage::sending_s}) follow(total);
  elapsed_s_ += time_s_ ? time_s - *time_s_ : next.computing_s - usage_.computing_s;
  time_s_ = time_s;
  reported_ = usage;
  usage_ = std::move(next);
  // A job counts only when it ends, and looks like waiting until then. A counter must not fall back.
  waiting_s_ = std::max(waiting_s_, elapsed_s_ - usage_.computing_s);
  recent_.push_back({elapsed_s_, usage_.computing_s});
  while (recent_.size() > 2 && recent_[1].elapsed_s < elapsed_s_ - kRecentS) recent_.pop_front();
}

void DeviceMeter::interrupt() { time_s_.reset(); }

void DeviceMeter::begin_plan() {
  plan_ = {elapsed_s_, usage_.computing_s};
  recent_ = {plan_};
}

std::optional<double> DeviceMeter::busy_since(const Mark& mark) const {
  if (elapsed_s_ <= mark.elapsed_s) return std::nullopt;
  return std::min(1.0, (usage_.computing_s - mark.computing_s) / (elapsed_s_ - mark.elapsed_s));
}

std::optional<double> DeviceMeter::recent_busy() const { return busy_since(recent_.front()); }
std::optional<double> DeviceMeter::planned_busy() const { return busy_since(plan_); }

void DeviceMeter::describe(const std::string& device, MetricList& metrics) const {
  const auto add = [&](const char* name, const char* help, auto value) {
    metrics.add(name, help, static_cast<double>(value), {{"device", device}});
  };
  add("sent_bytes_total", "Bytes that a device has sent.", usage_.sent_bytes);
  add("received_bytes_total", "Bytes that a device has received.", usage_.received_bytes);
  add("device_computing_seconds_total", "Time in which a device's engine worked.", usage_.computing_s);
  add("device_waiting_seconds_total", "Time in which its engine had no work.", waiting_s_);
  add("device_sending_seconds_total", "Processor time of its messages and sockets.", usage_.sending_s);
  if (!time_s_) return;
  add("device_memory_planned_bytes", "The memory planned for a device's stages.", planned_bytes);
  add("device_memory_used_bytes", "The resident size of its agent.", usage_.rss_bytes);
  if (limit_bytes > 0)
    add("device_memory_limit_bytes", "Its memory limit, or else what was free when it started.", limit_bytes);
  if (const auto battery = usage_.sensors.find("battery"); battery != usage_.sensors.end())
    add("device_battery_ratio", "The charge of its battery.", battery->second);
  if (const auto heat = usage_.sensors.find("temperature"); heat != usage_.sensors.end())
    add("device_temperature_celsius", "The temperature of its hottest zone.", heat->second);
}

void describe_round_trip(const std::string& device, const Party& to, double seconds, MetricList& metrics) {
  metrics.add("link_round_trip_seconds", "The last round trip of a small message.", seconds,
              {{"from", device}, {"to", to.label()}});
}

}  // namespace baton
