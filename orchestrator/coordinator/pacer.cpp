#include "baton/orchestrator/coordinator/pacer.h"

#include <algorithm>

namespace baton {
namespace {

constexpr double kShareOfTime = 0.02;
constexpr double kShortestIntervalMs = 750;

/// The mean of all values at first, and later of about the last `memory`.
void follow(double& mean, double value, int count, int memory) {
  mean += (value - mean) / std::min(count, memory);
}

}  // namespace

// The delay of the steps is the true cost, but noisy. The time from snapshot to disk is steady and bounds it.
double Pacer::interval_ms() const {
  // On a slow link, the first checkpoint alone could take longer than all of a short run.
  const double cost_ms = checkpoints_ == 0 ? upload_ms_ : std::clamp(delay_ms_, latency_ms_ / 8, latency_ms_);
  return std::max(kShortestIntervalMs, cost_ms / kShareOfTime);
}

void Pacer::ordered(std::int64_t step) {
  watch_ = Watch{step};
  trained_ms_ = 0;
}

void Pacer::step_done(double now_ms, std::int64_t step, double took_ms) {
  constexpr int kStepsRemembered = 32;
  constexpr int kCheckpointsRemembered = 8;
  trained_ms_ += took_ms;
  if (!watch_ || step < watch_->step) {
    // No checkpoint has delayed this step, so it shows how long one usually takes.
    steps_ = std::min(steps_ + 1, kStepsRemembered);
    follow(usual_step_ms_, took_ms, steps_, kStepsRemembered);
    return;
  }
  if (!watch_->taken_ms) watch_->taken_ms = now_ms;
  watch_->delay_ms += took_ms - usual_step_ms_;
  if (!watch_->stored_ms) return;
  ++checkpoints_;
  follow(delay_ms_, watch_->delay_ms, checkpoints_, kCheckpointsRemembered);
  follow(latency_ms_, std::max(0.0, *watch_->stored_ms - *watch_->taken_ms), checkpoints_,
         kCheckpointsRemembered);
  watch_.reset();
}

void Pacer::stored(double now_ms) {
  if (watch_ && watch_->taken_ms) watch_->stored_ms = now_ms;
}

}  // namespace baton
