#include "baton/engine/optim/schedule.h"

#include <cmath>
#include <numbers>

#include "baton/engine/base/elementary.h"
#include "baton/engine/base/setting.h"

namespace baton {
namespace {

/// Half a cosine wave, which is at `from` at a `progress` of 0, and at `to` at 1.
double along_cosine(double from, double to, double progress) {
  return to + ((from - to) * (1 + elementary::cos(std::numbers::pi * progress)) / 2);
}

/// The first step has the starting rate, and the last has the least.
double one_cycle_rate(const Schedule& schedule, int64_t step) {
  const auto now = static_cast<double>(step);
  const double peak = schedule.peak_step;
  const double start_rate = schedule.base_rate / schedule.start_divisor;
  if (now == peak) return schedule.base_rate;
  if (now < peak) return along_cosine(start_rate, schedule.base_rate, (now - 1) / (peak - 1));
  return along_cosine(schedule.base_rate, start_rate / schedule.end_divisor,
                      (now - peak) / (static_cast<double>(schedule.total_steps) - peak));
}

/// In steps, which need not be whole. A `warmup_steps` of 0 states nothing, since stored experiments have it
/// as the default.
double read_warmup(Setting& setting, int64_t total_steps, double usual_share = 0) {
  const int64_t steps = setting.get("warmup_steps", 0).integer(kCountOrZero);
  const Setting* share =
      steps == 0 && usual_share > 0 ? &setting.get("warmup", usual_share) : setting.find("warmup");
  if (share == nullptr) return static_cast<double>(steps);
  if (steps != 0) throw share->fault(Code::key, "give only one of 'warmup' and 'warmup_steps'");
  return share->number(kFraction) * static_cast<double>(total_steps);
}

void read_step_schedule(Schedule& schedule, Setting& setting, int64_t steps_per_epoch) {
  schedule.gamma = setting.get("gamma", schedule.gamma).number(kPositive);
  const Setting* steps = setting.find("every_steps");
  const Setting* epochs = setting.find("every_epochs");
  if ((steps == nullptr) == (epochs == nullptr))
    throw setting.fault(Code::key, "a step schedule needs one of 'every_steps' and 'every_epochs'");
  schedule.every_steps = steps != nullptr ? steps->integer() : epochs->integer() * steps_per_epoch;
}

}  // namespace

double Schedule::rate(int64_t step) const {
  if (kind == Kind::table) return base_rate * factors.at(step - 1);
  if (kind == Kind::one_cycle) return one_cycle_rate(*this, step);
  if (step <= warmup_steps) return base_rate * static_cast<double>(step) / static_cast<double>(warmup_steps);
  const int64_t elapsed = step - 1 - warmup_steps;
  if (kind == Kind::constant) return base_rate;
  if (kind == Kind::step) {
    const int64_t drops = elapsed / every_steps;
    return base_rate * elementary::whole_power(gamma, drops);
  }
  const double progress = static_cast<double>(elapsed) / static_cast<double>(total_steps - warmup_steps);
  if (kind == Kind::linear) return min_rate + ((base_rate - min_rate) * (1 - progress));
  return along_cosine(base_rate, min_rate, progress);
}

Schedule read_schedule(Setting& setting, double base_rate, int64_t total_steps, int64_t steps_per_epoch) {
  Schedule schedule{.base_rate = base_rate, .total_steps = total_steps};
  const std::string type = setting.type({"constant", "step", "cosine", "linear", "one_cycle", "table"});
  if (type == "table") {
    if (read_warmup(setting.allow({"type", "file", "warmup", "warmup_steps"}), total_steps) > 0)
      throw setting.fault(Code::key, "a table has all rates itself, so it takes no warm-up");
    schedule.kind = Schedule::Kind::table;
    return schedule;
  }
  const auto allow = [&](Names keys) {
    keys.insert(keys.begin(), {"type", "warmup", "warmup_steps"});
    setting.allow(keys);
  };
  if (type == "one_cycle") {
    constexpr double kUsualWarmup = 0.3;
    allow({"div_factor", "final_div_factor"});
    schedule.kind = Schedule::Kind::one_cycle;
    schedule.start_divisor = setting.get("div_factor", schedule.start_divisor).number(kPositive);
    schedule.end_divisor = setting.get("final_div_factor", schedule.end_divisor).number(kPositive);
    schedule.peak_step = read_warmup(setting, total_steps, kUsualWarmup);
    return schedule;
  }
  if (type == "constant") {
    allow({});
  } else if (type == "step") {
    allow({"every_steps", "every_epochs", "gamma"});
    schedule.kind = Schedule::Kind::step;
    read_step_schedule(schedule, setting, steps_per_epoch);
  } else {
    allow({"min_lr"});
    schedule.kind = type == "cosine" ? Schedule::Kind::cosine : Schedule::Kind::linear;
    schedule.min_rate = setting.get("min_lr", 0).number(kNonNegative);
  }
  // In doubles, 0.07 of 100 is a little more than 7.
  constexpr double kRoundingError = 1e-6;
  schedule.warmup_steps = static_cast<int64_t>(std::ceil(read_warmup(setting, total_steps) - kRoundingError));
  return schedule;
}

}  // namespace baton
