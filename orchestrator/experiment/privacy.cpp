#include "baton/orchestrator/experiment/privacy.h"

#include <algorithm>

#include "baton/engine/base/tensor.h"
#include "baton/orchestrator/privacy/accountant.h"

namespace baton {

int64_t DifferentialPrivacy::releases_until(int64_t step) const {
  int64_t releases = 0;
  for (const PhaseLength& phase : phases) {
    releases += ceil_div(std::clamp<int64_t>(step, 0, phase.steps), phase.steps_of_release);
    step -= phase.steps;
  }
  return releases;
}

double DifferentialPrivacy::epsilon_of(int64_t releases) const {
  const auto later = epsilons.lower_bound(releases);
  return later == epsilons.end() ? epsilons.rbegin()->second : later->second;
}

double DifferentialPrivacy::cost_of(int64_t releases) const {
  double most = 0;
  for (const auto& [chance, draws] : exposures)
    most = std::max(most, spent_epsilon({noise_multiplier, chance, releases * draws}, delta));
  return most;
}

int64_t DifferentialPrivacy::affordable(int64_t releases, double epsilon) const {
  for (const auto& [chance, draws] : exposures)
    releases = affordable_steps({noise_multiplier, chance, releases * draws}, epsilon, delta) / draws;
  return releases;
}

double DifferentialPrivacy::least_noise_for(int64_t releases, double epsilon) const {
  double least = 0;
  for (const auto& [chance, draws] : exposures) {
    if (least == 0 || spent_epsilon({least, chance, releases * draws}, delta) > epsilon)
      least = least_noise_multiplier(chance, releases * draws, epsilon, delta);
  }
  return least;
}

}  // namespace baton
