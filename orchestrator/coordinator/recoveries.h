// The run's setbacks: how long each took, and how long a silence counts as a stall. It lasts for the whole
// run.
#pragma once

#include "baton/orchestrator/coordinator/membership.h"

namespace baton {

class Recoveries {
 public:
  /// The references must outlive it.
  Recoveries(const Recovery& recovery, const Progress& progress, Outbox& outbox)
      : recovery_(recovery),
        progress_(progress),
        outbox_(outbox),
        stall_ms_(2 * static_cast<double>(recovery.heartbeat_timeout_ms)) {}

  /// The steps of one recovery, in their order. A further loss before its end belongs to the same one.
  void note_loss();
  void note_plan(int64_t checkpoint_step);
  void note_loaded();
  /// Reports the recovery once the run has got past the place of the loss, or has finished.
  void note_progress();
  void note_finish();

  /// How long nothing may be computed or delivered.
  double stall_ms() const { return stall_ms_; }
  /// Some connection of these devices has dropped without a word. Which one is unknown, so all dial again.
  void reconnect(const Names& devices, Membership& membership);

 private:
  struct Setback {
    double lost_ms = 0;
    double planned_ms = 0;
    double loaded_ms = 0;
    /// The items that were reported at the time of the loss.
    int64_t reported = 0;
    int64_t replayed_steps = 0;
  };

  const Recovery& recovery_;
  const Progress& progress_;
  Outbox& outbox_;
  std::optional<Setback> setback_;
  double stall_ms_;
};

}  // namespace baton
