// Follows how fast the devices really are, and decides when a better plan is worth the move. Pure logic.
#pragma once

#include <cmath>
#include "baton/orchestrator/coordinator/reports.h"

namespace baton {

class Balancer {
 public:
  /// A generation has begun to run, after `loading_ms` of planning and loading.
  void begin(double now_ms, double loading_ms, const Forecast& forecast, const Fleet& fleet);

  struct Observation {
    /// How many times its kernels' measured time each device now takes.
    std::map<std::string, double> paces;
    /// The first time: the factor by which the forecast itself is off.
    std::optional<double> calibration;
    /// The devices work as fast as they did, but the steps take much longer or shorter.
    bool has_other_waits = false;
  };
  /// Takes one full step's working times. Every few steps it has an observation.
  std::optional<Observation> observe(double now_ms, const WorkReport& step);

  /// Whether the last move is long enough ago, and something has changed since the last look.
  bool is_worth_a_look(double now_ms, const std::map<std::string, double>& paces);

  struct Proposal {
    double current_s = 0;
    double proposed_s = 0;
    int64_t steps_left = 0;
    /// For the weights that change devices.
    double transfer_s = 0;
  };
  /// If so, the move counts as made.
  bool approves(double now_ms, const Proposal& proposal);
  /// Whether enough of the run is left to repay timing the links again. If so, that counts as a move.
  bool approves_timing(double now_ms, int64_t steps_left);

 private:
  /// The median step and the paces of one observation.
  struct Stride {
    double step_s = 0;
    std::map<std::string, double> paces;
  };

  bool compare_with_usual(Stride stride);
  void note_move(double now_ms, double cost_s);

  /// What a device's step should take at a pace of 1.
  std::map<std::string, double> unit_s_;
  std::map<std::string, double> planned_paces_;
  /// Each device's paces in the steps since the last observation.
  std::map<std::string, std::vector<double>> window_;
  std::vector<double> window_steps_s_;
  double last_step_ms_ = 0;
  /// Since the devices' paces last changed; and in how many observations in a row the steps have differed.
  std::optional<Stride> usual_;
  int unusual_count_ = 0;
  double latest_step_s_ = 0;
  double window_start_ms_ = 0;
  bool is_warm_ = false;
  bool is_calibrated_ = false;
  double loading_s_ = 0;

  /// The paces at the last look.
  std::map<std::string, double> considered_;
  /// The last look found a modest gain, which the next must confirm.
  bool has_doubt_ = false;
  double moved_ms_ = -INFINITY;
  double rest_ms_ = 0;
};

}  // namespace baton
