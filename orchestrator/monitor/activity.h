// What the logs of a run do not say: how busy its devices and links are, one step's timeline, and the figures
// of each class. It covers the last start of the run.
#pragma once

#include "baton/orchestrator/records/run_log.h"
#include "baton/orchestrator/records/run_status.h"
#include "baton/protocol/metrics/device_meter.h"

namespace baton {

class Activity {
 public:
  /// The length of the run is known once its experiment is fully read.
  void set_steps(int64_t steps) { steps_ = steps; }

  /// A run folder's activity.json; empty if it has none that is sound. Throws for a newer format.
  static Json read(const std::filesystem::path& folder);

  /// `status` has already taken the report.
  void take(double time_s, const Report& report, const RunStatus& status);
  /// Once the run has ended, shares and speed are not those of its last seconds.
  Json to_json(bool has_ended) const;
  void describe(MetricList& metrics) const;

 private:
  struct Watched {
    DeviceMeter meter;
    std::string platform;
    bool is_up = false;
    bool is_lost = false;
  };
  /// A link's sender and receiver.
  using Ends = std::pair<Party, Party>;

  void take(double time_s, const DeviceReport& report);
  void take(const RunEvent& event);
  /// Agents name their peers themselves, so only this check bounds the number of metric labels.
  bool is_party(const Party& party) const {
    return party.is_orchestrator() || devices_.contains(party.name());
  }
  Json links() const;
  Json timeline() const;

  int64_t steps_ = 0;
  std::map<std::string, Watched> devices_;
  std::map<Ends, int64_t> link_bytes_;
  WorkReport traced_;
  Scores scores_;
  double recent_samples_per_s_ = 0;
  double recent_step_s_ = 0;
  std::optional<double> samples_per_s_;
};

}  // namespace baton
