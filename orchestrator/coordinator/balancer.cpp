#include "baton/orchestrator/coordinator/balancer.h"

#include <algorithm>

namespace baton {
namespace {

constexpr size_t kWindowSteps = 3;
constexpr double kWindowMs = 1500;
/// A pace that differs by less is the same.
constexpr double kNoticeable = 1.1;
/// A plan that takes more than this share of the current time is not worth a move. Above the second it must
/// be found better twice in a row.
constexpr double kWorthwhile = 0.85;
constexpr double kObvious = 0.7;
constexpr double kShortestRestMs = 3000;

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

}  // namespace

void Balancer::begin(double now_ms, double loading_ms, const Forecast& forecast, const Fleet& fleet) {
  unit_s_.clear();
  window_.clear();
  window_steps_s_.clear();
  usual_.reset();
  window_start_ms_ = now_ms;
  is_warm_ = has_doubt_ = false;
  loading_s_ = loading_ms / 1000;
  for (const auto& [device, load] : forecast.devices) {
    const auto profile = fleet.profiles.find(device);
    if (profile == fleet.profiles.end() || load.busy_s <= 0) continue;
    planned_paces_[device] = profile->second.pace;
    unit_s_[device] = load.busy_s / profile->second.pace;
  }
}

std::optional<Balancer::Observation> Balancer::observe(double now_ms, const WorkReport& step) {
  const double step_s = (now_ms - last_step_ms_) / 1000;
  last_step_ms_ = now_ms;
  if (!is_warm_) {
    // The first step touches its memory for the first time, so it is slower than the rest.
    is_warm_ = true;
    return std::nullopt;
  }
  for (const auto& [device, work] : step.devices) {
    if (unit_s_.contains(device) && work.busy_s > 0) window_[device].push_back(work.busy_s / unit_s_[device]);
  }
  window_steps_s_.push_back(step_s);
  const bool has_enough_steps = !window_.empty() && window_.begin()->second.size() >= kWindowSteps;
  if (!has_enough_steps || now_ms < window_start_ms_ + kWindowMs) return std::nullopt;

  Observation observation;
  // The forecast's own error is what even the device that is closest to its forecast is off by.
  double least_error = INFINITY;
  for (const auto& [device, paces] : window_) {
    observation.paces[device] = median(paces);
    least_error = std::min(least_error, median(paces) / planned_paces_[device]);
  }
  // An error beyond this means that the devices have changed, and not that the forecast is wrong.
  constexpr double kLargestError = 2;
  if (!is_calibrated_) observation.calibration = std::clamp(least_error, 1 / kLargestError, kLargestError);
  is_calibrated_ = true;
  observation.has_other_waits = compare_with_usual({median(window_steps_s_), observation.paces});
  window_.clear();
  window_steps_s_.clear();
  window_start_ms_ = now_ms;
  return observation;
}

bool Balancer::compare_with_usual(Stride stride) {
  constexpr double kOtherPace = 1.25;
  constexpr double kOtherStep = 1.5;
  constexpr int kConfirmations = 2;
  const auto are_near = [](double a, double b, double factor) { return a < factor * b && b < factor * a; };
  const auto is_same = [&](const auto& a, const auto& b) {
    return a.first == b.first && are_near(a.second, b.second, kOtherPace);
  };
  latest_step_s_ = stride.step_s;
  if (!usual_ || !std::ranges::equal(stride.paces, usual_->paces, is_same)) usual_ = std::move(stride);
  unusual_count_ = are_near(latest_step_s_, usual_->step_s, kOtherStep) ? 0 : unusual_count_ + 1;
  return unusual_count_ >= kConfirmations;
}

bool Balancer::approves_timing(double now_ms, int64_t steps_left) {
  constexpr double kTimingS = 1;
  constexpr double kRepayments = 10;
  const double cost_s = kTimingS + loading_s_ + latest_step_s_;
  if (now_ms < moved_ms_ + rest_ms_ ||
      latest_step_s_ * static_cast<double>(steps_left) < kRepayments * cost_s)
    return false;
  note_move(now_ms, cost_s);
  return true;
}

bool Balancer::is_worth_a_look(double now_ms, const std::map<std::string, double>& paces) {
  const auto is_same = [](const auto& a, const auto& b) {
    return a.first == b.first && a.second < kNoticeable * b.second && b.second < kNoticeable * a.second;
  };
  if (now_ms < moved_ms_ + rest_ms_ || (!has_doubt_ && std::ranges::equal(paces, considered_, is_same)))
    return false;
  considered_ = paces;
  return true;
}

bool Balancer::approves(double now_ms, const Proposal& proposal) {
  constexpr double kRepayments = 2;
  const double cost_s = loading_s_ + proposal.transfer_s + proposal.current_s;
  const double saved_s =
      (proposal.current_s - proposal.proposed_s) * static_cast<double>(proposal.steps_left);
  const bool pays = proposal.proposed_s < kWorthwhile * proposal.current_s && saved_s > kRepayments * cost_s;
  const bool is_sure = has_doubt_ || proposal.proposed_s < kObvious * proposal.current_s;
  has_doubt_ = pays;
  if (!pays || !is_sure) return false;
  note_move(now_ms, cost_s);
  return true;
}

// When moves follow each other closely, Baton waits twice as long after each (exponential back-off), so
// devices that keep changing cannot make the run swing.
void Balancer::note_move(double now_ms, double cost_s) {
  constexpr double kCalmRests = 4;
  const bool follows_closely = now_ms < moved_ms_ + (kCalmRests * rest_ms_);
  rest_ms_ = std::max({kShortestRestMs, 2 * cost_s * 1000, follows_closely ? 2 * rest_ms_ : 0});
  moved_ms_ = now_ms;
}

}  // namespace baton
