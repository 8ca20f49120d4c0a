// What a number of steps with Poisson sampling and Gaussian noise costs in (ε, δ), where data sets differ by
// adding or removing one unit. It composes the privacy loss distribution by FFT, on a grid that can only
// overstate the loss (Doroshenko and others, "Connect the dots", 2022).
#pragma once

#include <cstdint>
#include <vector>

namespace baton {

struct NoisySteps {
  /// The noise's deviation, over the greatest norm of one unit's share.
  double noise_multiplier = 1;
  /// That of each unit to be in a step.
  double chance = 1;
  int64_t steps = 0;
};

/// Of all these steps together.
double spent_epsilon(std::vector<NoisySteps> taken, double delta);
/// The least, to within a thousandth, with which the steps stay within `epsilon`.
double least_noise_multiplier(double chance, int64_t steps, double epsilon, double delta);

}  // namespace baton
