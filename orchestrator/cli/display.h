// What a person sees of a run of training. On a terminal the progress bar and the devices redraw in place;
// elsewhere the bar is a line now and then.
#pragma once

#include "baton/orchestrator/cli/console.h"
#include "baton/orchestrator/run/narrator.h"

namespace baton {

class Display final : public Console, private Screen {
 public:
  Display();

  void on_listening(const Invitation& invitation) override { narrator_.on_listening(invitation); }
  void on_training(const TrainingView& view) override { narrator_.on_training(view); }
  void on_report(const Report& report) override { narrator_.on_report(report); }
  void finish(const TrainingResult& result, bool wanted_profile) { narrator_.finish(result, wanted_profile); }

 private:
  /// Prints a line above the progress bar.
  void say(const std::string& line) override;
  bool wants_progress(bool has_stepped) override;
  void show(const ProgressLine& progress) override;
  /// What takes the bar and the devices' lines off the screen.
  std::string erasure();

  Narrator narrator_{*this};
  bool is_terminal_;
  /// How many lines the bar and the devices take, while they are on the screen.
  size_t shown_lines_ = 0;
  double next_draw_ms_ = 0;
};

}  // namespace baton
