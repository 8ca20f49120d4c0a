// Turns the usage that an agent reports into totals, shares and metrics. The totals only rise, although the
// agent's own start again when it does.
#pragma once

#include <deque>
#include <optional>
#include "baton/protocol/messages/connection_messages.h"
#include "baton/protocol/metrics/metric_list.h"

namespace baton {

class DeviceMeter {
 public:
  void take(double time_s, const Usage& usage);
  /// The next usage may be that of another process, and the time until then does not count.
  void interrupt();
  /// Its stages have changed, so the shares start again.
  void begin_plan();

  /// Its totals are over all of the device's agents. The rest is the latest.
  const Usage& usage() const { return usage_; }
  /// The share of the time in which its engine worked: in the last seconds, and since its plan began.
  std::optional<double> recent_busy() const;
  std::optional<double> planned_busy() const;

  /// The sensors and the memory in use are left out while it is away.
  void describe(const std::string& device, MetricList& metrics) const;

  int64_t planned_bytes = 0;
  int64_t limit_bytes = 0;

 private:
  struct Mark {
    double elapsed_s = 0;
    double computing_s = 0;
  };

  std::optional<double> busy_since(const Mark& mark) const;

  Usage usage_;
  /// As the agent last gave it.
  Usage reported_;
  /// Of the last usage. Nothing while the device is away.
  std::optional<double> time_s_;
  double elapsed_s_ = 0;
  double waiting_s_ = 0;
  Mark plan_;
  std::deque<Mark> recent_ = {{}};
};

void describe_round_trip(const std::string& device, const Party& to, double seconds, MetricList& metrics);

}  // namespace baton
