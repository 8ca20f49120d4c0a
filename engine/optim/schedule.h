// Learning-rate schedules. A rate is a function of the step alone.
#pragma once

#include <cstdint>
#include <vector>

namespace baton {

class Setting;

struct Schedule {
  enum class Kind : std::uint8_t { constant, step, cosine, linear, one_cycle, table };

  Kind kind = Kind::constant;
  double base_rate = 0;
  std::int64_t total_steps = 1;
  std::int64_t warmup_steps = 0;
  std::int64_t every_steps = 1;
  double gamma = 0.1;
  double min_rate = 0;
  // Of one_cycle, whose rise takes the place of warm-up. It starts at base_rate / start_divisor, and ends at
  // that over end_divisor.
  double peak_step = 1;
  double start_divisor = 25;
  double end_divisor = 1e4;
  /// Of a table: the factor on the base rate in each step. read_schedule() leaves the file to its caller.
  std::vector<float> factors;

  /// `step` counts from 1. Warm-up rises in a line to the base rate; the decay starts after it.
  double rate(std::int64_t step) const;
};

Schedule read_schedule(Setting& setting, double base_rate, std::int64_t total_steps,
                       std::int64_t steps_per_epoch);

}  // namespace baton
