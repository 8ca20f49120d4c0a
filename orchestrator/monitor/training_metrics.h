// The metrics of the training itself: progress, losses, scores and checkpoints.
#pragma once

#include "baton/orchestrator/records/run_status.h"
#include "baton/protocol/metrics/metric_list.h"

namespace baton {

class TrainingMetrics {
 public:
  /// The run goes on after `step`, of which it has a checkpoint.
  TrainingMetrics(const Experiment& experiment, int64_t step);

  /// `status` has already taken the report.
  void take(double time_s, const Report& report, const RunStatus& status);
  void describe(double time_s, MetricList& metrics) const;

 private:
  const Experiment& experiment_;
  StepReport step_;
  /// The last step that had samples.
  std::optional<StepReport> trained_;
  int64_t samples_ = 0;
  int64_t skipped_steps_ = 0;
  Histogram step_seconds_;
  /// By source and model.
  std::map<std::pair<Source, std::string>, std::map<std::string, double>> scores_;
  int64_t checkpoint_step_ = 0;
  /// Since when there has been no new checkpoint. Nothing until the first plan.
  std::optional<double> checkpoint_s_;
};

}  // namespace baton
