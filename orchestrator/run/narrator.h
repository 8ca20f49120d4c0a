// Puts what happens in a call into words for a person. Whoever shows them, a terminal or a notebook, is a
// Screen.
#pragma once

#include "baton/orchestrator/run/train.h"

namespace baton {

/// How far a run of training is.
struct ProgressLine {
  int64_t step = 0;
  int64_t steps = 0;
  /// "40/938  smoothed loss 0.5120  3,514 samples/s  0:16 left".
  std::string figures;
  /// Gives a line on each device, as it is now.
  std::function<Names()> device_lines;
};

class Screen {
 public:
  virtual ~Screen() = default;

  virtual void say(const std::string& line) = 0;
  /// Whether it is time for show(). `has_stepped` is false if only a heartbeat has come.
  virtual bool wants_progress(bool has_stepped) = 0;
  virtual void show(const ProgressLine& progress) = 0;
};

/// For a run of training. Its first three functions take what an Observer gets.
class Narrator {
 public:
  explicit Narrator(Screen& screen);

  void on_listening(const Invitation& invitation);
  void on_training(const TrainingView& view);
  void on_report(const Report& report);
  /// Says how the run has ended, apart from its error.
  void finish(const TrainingResult& result, bool wanted_profile);

 private:
  double time_s() const;
  const Experiment& experiment() const { return training_->schedule.experiment(); }
  void say(const std::string& line) { screen_.say(line); }
  void show(const RunEvent& event);
  void show(const Planned& planned);
  void show(const RoundReport& round);
  void show(const Verdict& verdict);
  void show_results(const TrainingResult& result);
  void show_progress(bool has_stepped);

  Screen& screen_;
  double start_ms_;
  /// Nothing while owners describe their data.
  std::optional<TrainingView> training_;
  /// What to type on each device that joins by hand.
  std::map<std::string, std::string> instructions_;
  /// The last plan; it has no placement before the first.
  Planned planned_;
  /// The clients that the last round lacked. The same ones are not named again.
  Names missing_;
  double last_turn_s_ = 0;
  bool checkpoints_fail_ = false;
};

/// How agents join: the token's address, what to type on each device, and any advice.
Names invitation_lines(const Invitation& invitation);
/// For the calls that do not train: whom they wait for. Nothing for most reports.
std::optional<std::string> waiting_line(const Report& report);

}  // namespace baton
