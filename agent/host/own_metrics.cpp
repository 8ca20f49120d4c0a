#include "baton/agent/host/own_metrics.h"

#include "baton/engine/platform/system.h"

namespace baton {

OwnMetrics::OwnMetrics(const Address& address, std::string device, int64_t limit_bytes)
    : device_(std::move(device)),
      server_(address, {{"/metrics", {kMetricsType, [this] { return text(); }}}}) {
  const std::scoped_lock lock(mutex_);
  meter_.limit_bytes = limit_bytes;
}

void OwnMetrics::note(const Message& message) {
  const auto* ready = std::get_if<Ready>(&message);
  if (ready == nullptr) return;
  const std::scoped_lock lock(mutex_);
  meter_.planned_bytes = ready->planned_bytes;
}

void OwnMetrics::update(const Usage& usage, bool is_in_a_run) {
  const std::scoped_lock lock(mutex_);
  meter_.take(monotonic_ms() / 1000, usage);
  is_in_a_run_ = is_in_a_run;
}

void OwnMetrics::start_again() {
  const std::scoped_lock lock(mutex_);
  meter_.interrupt();
}

std::string OwnMetrics::text() {
  MetricList metrics;
  const std::scoped_lock lock(mutex_);
  metrics.add("device_up", "Whether a device's agent is in the run.", is_in_a_run_ ? 1 : 0,
              {{"device", device_}});
  meter_.describe(device_, metrics);
  for (const auto& [party, seconds] : meter_.usage().round_trips_s)
    describe_round_trip(device_, party, seconds, metrics);
  return metrics.text();
}

}  // namespace baton
