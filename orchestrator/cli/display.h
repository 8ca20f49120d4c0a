// What a person sees of a run of training. On a terminal the progress bar and the devices redraw in place;
// elsewhere the bar is a line now and then.
#pragma once

#include "baton/orchestrator/cli/console.h"
#include "baton/orchestrator/run/train.h"

namespace baton {

class Display final : public Console {
 public:
  Display();

  void on_listening(const Invitation& invitation) override;
  void on_training(const TrainingView& view) override;
  void on_report(const Report& report) override;
  /// Says how the run has ended, apart from its error.
  void finish(const TrainingResult& result, bool wanted_profile);

 private:
  double time_s() const;
  const Experiment& experiment() const { return training_->schedule.experiment(); }
  /// Prints a line above the progress bar.
  void say(const std::string& line);
  void show(const RunEvent& event);
  void show(const Planned& planned);
  void show(const RoundReport& round);
  void show(const Verdict& verdict);
  void show_results(const TrainingResult& result);
  void draw();
  /// What takes the bar and the devices' lines off the screen.
  std::string erasure();

  double start_ms_;
  bool is_terminal_;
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
  /// How many lines the bar and the devices take, while they are on the screen.
  size_t shown_lines_ = 0;
  double next_draw_s_ = 0;
};

}  // namespace baton
