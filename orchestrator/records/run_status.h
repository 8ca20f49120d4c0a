// The state of a run so far, gathered from the coordinator's reports. The display, the metrics and the
// summary all read it.
#pragma once

#include <deque>
#include <map>
#include <optional>

#include <set>
#include "baton/orchestrator/coordinator/reports.h"

namespace baton {

/// The first steps of each start count in no figure of speed.
inline constexpr int64_t kWarmUpSteps = 3;

/// "cpu on PROCESSOR".
std::string platform_of(const DeviceReport& device);

class RunStatus {
 public:
  void take(const Report& report);

  /// Over all training so far, without evaluation and the first three steps. Nothing before there is a
  /// fourth.
  std::optional<double> samples_per_s() const;
  std::optional<double> tokens_per_s() const;
  std::optional<double> step_s() const;
  /// Over the last few steps, for people and dashboards.
  double recent_loss() const;
  double recent_samples_per_s() const;
  double recent_step_s() const;
  double spent_epsilon(const DifferentialPrivacy& dp) const;
  /// Why the weights may differ from those of another placement; empty if they cannot.
  std::string inexact_reason(const Experiment& experiment) const;

  StepReport last_step;
  int64_t skipped_steps = 0;
  int64_t recoveries = 0;
  int64_t rounds = 0;
  /// The rounds that went on without a client.
  int64_t incomplete_rounds = 0;
  /// The sum of the rounds' bytes.
  int64_t round_bytes = 0;
  /// By secure aggregation.
  int64_t clipped_values = 0;
  struct OfClient {
    int64_t rounds = 0;
    int64_t skipped_batches = 0;
    /// Nothing unless the run has tried to give it the final model.
    std::optional<bool> has_final_model;
  };
  std::map<std::string, OfClient> clients;
  /// Each Backend::arithmetic() with which the run has trained.
  std::set<std::string> platforms;
  /// The last evaluation on the test data, and on the validation data.
  std::optional<EvaluationReport> evaluation;
  std::optional<EvaluationReport> validation;
  std::optional<Verdict> verdict;
  /// Set at the end.
  std::optional<Surcharge> surcharge;
  bool is_budget_spent = false;
  Placement placement;
  /// For the last plan that trains.
  std::optional<double> predicted_step_s;
  std::map<std::string, DeviceReport> devices;

 private:
  double recent_mean(double StepReport::*member) const;

  void take_event(const RunEvent& event);

  RoundReport first_incomplete_;
  /// Each in words.
  Names changes_of_sites_;
  int64_t seen_steps_ = 0;
  int64_t timed_steps_ = 0;
  double timed_samples_ = 0;
  double timed_tokens_ = 0;
  double timed_seconds_ = 0;
  std::deque<StepReport> recent_;
};

}  // namespace baton
