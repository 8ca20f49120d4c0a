// What a person sees of a run. On a terminal the progress bar and the devices redraw in place; elsewhere the
// bar is a line now and then.
#pragma once

#include <string>

#include <functional>
#include "baton/orchestrator/planner/program.h"
#include "baton/orchestrator/telemetry/final_models.h"
#include "baton/orchestrator/telemetry/run_status.h"

namespace baton {

/// "test accuracy 91.20%, test loss 0.2400".
std::string describe(const Scores& scores, Source source = kTest);
/// Prints each class's figures, and the confusion matrix if it is small.
void print_classes(const Scores& scores);

class Display {
 public:
  /// `panel` gives the lines under the bar.
  Display(const Program& program, std::function<Names()> panel);

  /// Prints a line above the progress bar.
  void say(const std::string& line);
  /// `status` has already taken the report.
  void record(double time_s, const Report& report, const RunStatus& status);
  void finish(double time_s, const Outcome& outcome, const std::vector<FinalModel>& models,
              const RunStatus& status);

 private:
  void tell(double time_s, const RunEvent& event);
  void draw(double time_s, const RunStatus& status);
  /// What takes the bar and the panel off the screen.
  std::string erasure();

  const Program& program_;
  std::function<Names()> panel_;
  bool terminal_;
  /// From the last round. The same ones are not named again.
  Names missing_;
  /// Only long turns are announced.
  double last_turn_s_ = 0;
  /// The bar's and the panel's, while they are on the screen.
  size_t shown_lines_ = 0;
  bool has_planned_ = false;
  bool checkpoints_fail_ = false;
  Planned planned_;
  double next_draw_s_ = 0;
};

}  // namespace baton
