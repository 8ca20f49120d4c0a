#include "baton/engine/optim/schedule.h"

#include <cmath>
#include <numbers>

#include "baton/engine/base/elementary.h"
#include "baton/engine/base/setting.h"

namespace baton {

double Schedule::rate(int64_t step) const {
  if (step <= warmup_steps) return base_rate * static_cast<double>(step) / static_cast<double>(warmup_steps);
  const int64_t elapsed = step - 1 - warmup_steps;
  if (kind == Kind::constant) return base_rate;
  if (kind == Kind::step) {
    const int64_t drops = elapsed / every_steps;
    return base_rate * elementary::whole_power(gamma, drops);
  }
  const double progress = static_cast<double>(elapsed) / static_cast<double>(total_steps - warmup_steps);
  return min_rate + ((base_rate - min_rate) * (1 + elementary::cos(std::numbers::pi * progress)) / 2);
}

Schedule read_schedule(Setting& setting, double base_rate, int64_t total_steps, int64_t steps_per_epoch) {
  Schedule schedule{.base_rate = base_rate, .total_steps = total_steps};
  const std::string type = setting.type({"constant", "step", "cosine"});
  if (type == "constant") {
    setting.allow({"type", "warmup_steps"});
  } else if (type == "cosine") {
    setting.allow({"type", "warmup_steps", "min_lr"});
    schedule.kind = Schedule::Kind::cosine;
    schedule.min_rate = setting.get("min_lr", 0).number(kNonNegative);
  } else {
    setting.allow({"type", "warmup_steps", "every_steps", "every_epochs", "gamma"});
    schedule.kind = Schedule::Kind::step;
    schedule.gamma = setting.get("gamma", schedule.gamma).number(kPositive);
    const Setting* steps = setting.find("every_steps");
    const Setting* epochs = setting.find("every_epochs");
    if ((steps == nullptr) == (epochs == nullptr)) {
      throw setting.fault(Code::key, "a step schedule needs one of 'every_steps' and 'every_epochs'");
    }
    schedule.every_steps = steps != nullptr ? steps->integer() : epochs->integer() * steps_per_epoch;
  }
  schedule.warmup_steps = setting.get("warmup_steps", 0).integer(kCountOrZero);
  return schedule;
}

}  // namespace baton
