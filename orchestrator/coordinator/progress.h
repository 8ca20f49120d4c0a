// Turns what the devices have done for each item of the schedule into reports on steps and evaluations.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <vector>
#include "baton/orchestrator/coordinator/reports.h"
#include "baton/orchestrator/schedule/run_schedule.h"

namespace baton {

/// What one order, or all orders of an item, came to.
struct Tally {
  Sums sums;
  /// What each loss term's sum is divided by, as far as the orchestrator counts it.
  Sums counts;
  int64_t samples = 0;
  /// With clients, the largest. 0 where nothing was updated.
  double gradient_norm = 0;
  /// Of an evaluation, as Scorer takes them.
  std::vector<TensorValue> answers;
  /// The earliest that any device has found.
  std::optional<NonFinite> non_finite;
  Checksums checksums;

  void add(const Tally& other);
  /// With what the labels' owner has counted.
  double count_of(const Loss& term) const;
};

class Progress {
 public:
  /// The run goes on after `step`.
  explicit Progress(const RunSchedule& schedule, int64_t step = 0) : schedule_(schedule), step_(step) {
    rewind(step);
  }

  /// Goes back to just after `step`. What is then done again is not reported again.
  void rewind(int64_t step);
  /// Leaves out the items before this one, for good.
  void skip_to(int64_t item);
  /// The steps that were reported after this one are lost for good.
  void end_training(int64_t step) { step_ = step; }
  /// The next step's time does not include what happens until start() is called.
  void pause() { last_done_ms_.reset(); }
  void start(double now_ms) { last_done_ms_ = last_done_ms_.value_or(now_ms); }
  /// Items before this one have been reported.
  int64_t reported() const { return reported_; }
  /// Items before this one are done on every device.
  int64_t done() const { return done_; }
  /// The last training step that has been reported.
  int64_t step() const { return step_; }

  /// Whether any evaluation that follows that step has been reported too.
  bool has_evaluated() const { return step_ > 0 && reported_ >= schedule_.sequence_after_evaluation(step_); }
  /// For a run that goes on with another schedule: it has reported so much already.
  void take_as_reported(int64_t step, bool is_evaluated);

  void begin_round() { sound_clients_.clear(); }
  /// `client` is the one whose batch it was, if any.
  void add(int64_t item, const Tally& tally, std::optional<int> client = {});
  /// Takes the items before `end` as done, and returns their reports.
  std::vector<Report> close(double now_ms, int64_t end);
  /// An error, once the loss has stayed non-finite for too long.
  std::optional<Error> divergence() const;

  void check_invariants() const;

 private:
  struct OpenItem {
    Tally tally;
    /// By client: its batches of an evaluation, or those of training that it has skipped.
    std::map<int, Tally> apart;
  };
  /// The part of an evaluation that has been closed.
  struct Evaluated {
    explicit Evaluated(const Objective& objective) : scorer(objective) {}
    void add(Tally more);
    std::map<std::string, Scores> scores() const;

    Tally tally;
    Scorer scorer;
  };

  StepReport close_step(const RunSchedule::Item& item, OpenItem open, double seconds);
  std::optional<EvaluationReport> close_evaluation(const RunSchedule::Item& item, const OpenItem& open);
  void add_parts_of_clients(const Objective& objective, EvaluationReport& report);

  const RunSchedule& schedule_;
  /// By item.
  std::map<int64_t, OpenItem> open_;
  int64_t done_ = 0;
  int64_t reported_ = 0;
  int64_t step_ = 0;
  std::optional<double> last_done_ms_;
  int64_t non_finite_steps_ = 0;
  /// Of the first of those steps.
  std::string first_cause_;
  /// The clients that train apart, and whose latest batch of this round was finite. While there is one, it is
  /// another's data that is at fault, and not the model.
  std::set<int> sound_clients_;
  int64_t skipped_to_ = 0;
  /// Of the evaluation that is under way. The clients' parts are added at its end.
  std::optional<Evaluated> evaluated_;
  std::map<int, std::vector<Tally>> batches_of_clients_;
};

}  // namespace baton
