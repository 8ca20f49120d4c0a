// What an experiment's `privacy` section comes to. docs/privacy.md describes it.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace baton {

/// The budget is counted in releases. One is a step or, with clients, a round.
struct DifferentialPrivacy {
  /// What the result may not reveal the presence of.
  enum class Unit : uint8_t { sample, client };

  /// In each release after the first `after`, a unit has this chance to be drawn, so many times.
  struct Exposure {
    double chance = 1;
    int64_t draws = 1;
    int64_t after = 0;
  };
  /// Each holds until the next. There are several at a site whose data has changed its size.
  using Exposures = std::vector<Exposure>;
  struct PhaseLength {
    int64_t steps = 0;
    int64_t steps_of_release = 1;
  };

  Unit unit = Unit::sample;
  double clip = 1;
  double noise_multiplier = 1;
  double delta = 0;
  /// No unit is worse off than with one of these. Clients of different sizes give several.
  std::vector<Exposures> exposures;
  /// How many units are drawn at a time, on average.
  double expected = 1;
  std::vector<PhaseLength> phases;
  /// By the number of releases, for some and for the last.
  std::map<int64_t, double> epsilons;
  /// The stated epsilon.
  std::optional<double> budget;
  /// So many releases are known to stay within it: those of all steps, unless a site's new data costs more.
  int64_t paid_releases = 0;
  /// Empty if a replayed step has the bits that it had.
  std::string why_replays_differ;

  bool is_of_samples() const { return unit == Unit::sample; }
  /// Of the noise on a step's mean gradient, or on a round's mean change.
  double deviation() const { return noise_multiplier * clip / expected; }
  /// The number of the release that has this step.
  int64_t releases_until(int64_t step) const;
  /// From `epsilons`: at most what so many releases spend, and what has been spent by this step.
  double epsilon_of(int64_t releases) const;
  double epsilon_after(int64_t step) const { return epsilon_of(releases_until(step)); }

  // These ask the accountant, and take a while.
  double cost_of(int64_t releases) const;
  /// How many of these releases stay within `epsilon`.
  int64_t affordable(int64_t releases, double epsilon) const;
  /// For exposures that do not change.
  double least_noise_for(int64_t releases, double epsilon) const;
};

}  // namespace baton
