#include "baton/orchestrator/experiment/privacy.h"

#include <algorithm>
#include <ranges>

#include "baton/engine/base/tensor.h"
#include "baton/orchestrator/privacy/accountant.h"

namespace baton {
namespace {

double cost_for(const DifferentialPrivacy& dp, const DifferentialPrivacy::Exposures& exposures,
                int64_t releases) {
  std::vector<NoisySteps> taken;
  for (const auto& [chance, draws, after] : exposures | std::views::reverse) {
    taken.push_back({dp.noise_multiplier, chance, std::max<int64_t>(0, releases - after) * draws});
    releases = std::min(releases, after);
  }
  return spent_epsilon(taken, dp.delta);
}

}  // namespace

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
  for (const Exposures& of_unit : exposures) most = std::max(most, cost_for(*this, of_unit, releases));
  return most;
}

int64_t DifferentialPrivacy::affordable(int64_t releases, double epsilon) const {
  for (const Exposures& of_unit : exposures) {
    if (cost_for(*this, of_unit, releases) <= epsilon) continue;
    int64_t too_many = std::exchange(releases, 0);
    while (too_many > releases + 1) {
      const int64_t middle = (releases + too_many) / 2;
      (cost_for(*this, of_unit, middle) <= epsilon ? releases : too_many) = middle;
    }
  }
  return releases;
}

double DifferentialPrivacy::least_noise_for(int64_t releases, double epsilon) const {
  double least = 0;
  for (const Exposures& of_unit : exposures) {
    BATON_CHECK(of_unit.size() == 1);
    const auto& [chance, draws, after] = of_unit[0];
    if (least == 0 || spent_epsilon({{least, chance, releases * draws}}, delta) > epsilon)
      least = least_noise_multiplier(chance, releases * draws, epsilon, delta);
  }
  return least;
}

}  // namespace baton
