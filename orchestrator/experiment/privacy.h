// What an experiment's `privacy` section comes to. docs/privacy.md describes it.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

namespace baton {

struct DifferentialPrivacy {
  /// What the result may not reveal the presence of.
  enum class Unit : uint8_t { sample, client };

  Unit unit = Unit::sample;
  double clip = 1;
  double noise_multiplier = 1;
  double delta = 0;
  /// That of each unit to be in a step or a round, and how many are on average.
  double chance = 1;
  double expected = 1;
  /// By step, for some of them and for the last.
  std::map<int64_t, double> epsilons;
  /// The stated epsilon.
  std::optional<double> budget;
  /// Empty if a replayed step has the bits that it had.
  std::string why_replays_differ;

  bool is_of_samples() const { return unit == Unit::sample; }
  /// Of the noise on a step's mean gradient, or on a round's mean change.
  double deviation() const { return noise_multiplier * clip / expected; }
  /// At most what has been spent by this step.
  double epsilon_after(int64_t step) const {
    const auto later = epsilons.lower_bound(step);
    return later == epsilons.end() ? epsilons.rbegin()->second : later->second;
  }
};

}  // namespace baton
