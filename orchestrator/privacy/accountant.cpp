#include "baton/orchestrator/privacy/accountant.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <complex>
#include <functional>
#include <numbers>
#include <unsupported/Eigen/FFT>
#include <utility>
#include <vector>

namespace baton {
namespace {

/// The share of δ that each cut of a tail may take.
constexpr double kTailShare = 1e-6;
constexpr double kMostBinsOfStep = 1 << 15;
constexpr double kMostBins = 1 << 21;

/// δ as a function of ε, for one step.
using Profile = std::function<double(double)>;

double normal_cdf(double x) { return std::erfc(-x / std::numbers::sqrt2) / 2; }

/// Where the first data set has the unit.
double delta_of_removal(const NoisySteps& step, double epsilon) {
  const double odds = 1 + (std::expm1(epsilon) / step.chance);
  if (odds <= 0) return -std::expm1(epsilon);
  const double shift = std::log(odds) * step.noise_multiplier;
  const double half = 0.5 / step.noise_multiplier;
  return step.chance * (normal_cdf(half - shift) - (odds * normal_cdf(-half - shift)));
}

/// The chances of losses that are `width` apart, from `first * width` on.
struct LossChances {
  double width = 0;
  int64_t first = 0;
  std::vector<double> chances;
  double of_infinity = 0;

  double loss(size_t bin) const { return static_cast<double>(first + static_cast<int64_t>(bin)) * width; }
};

/// Its profile equals the true one on the grid, and lies above it in between.
LossChances on_grid(const Profile& delta, double low, double high, double width) {
  LossChances grid{.width = width, .first = static_cast<int64_t>(std::floor(low / width))};
  grid.chances.resize(static_cast<int64_t>(std::ceil(high / width)) - grid.first + 1);
  double here = delta(grid.loss(0));
  // The slopes over e^ε, each times e^ε at this bin.
  double before = here - 1;
  for (size_t bin = 0; bin < grid.chances.size(); ++bin) {
    const double next = bin + 1 < grid.chances.size() ? delta(grid.loss(bin + 1)) : here;
    const double after = (next - here) / std::expm1(width);
    grid.chances[bin] = std::max(0.0, after - before);
    before = after * std::exp(width);
    here = next;
  }
  grid.of_infinity = std::max(0.0, here);
  return grid;
}

/// By Chernoff's bound: how far the sum of the losses gets on one side, but for the chance `tail`.
double reach(const LossChances& step, int64_t steps, double side, double tail) {
  const double end = side > 0 ? step.loss(step.chances.size() - 1) : -step.loss(0);
  double least = static_cast<double>(steps) * end;
  for (int power = -6; power <= 14; ++power) {
    const double order = std::ldexp(1, power);
    double moment = 0;
    for (size_t bin = 0; bin < step.chances.size(); ++bin) {
      if (step.chances[bin] > 0) moment += step.chances[bin] * std::exp(order * side * step.loss(bin));
    }
    const double bound = ((static_cast<double>(steps) * std::log(moment)) - std::log(tail)) / order;
    if (!std::isfinite(bound)) break;
    least = std::min(least, bound);
  }
  return side * least;
}

LossChances composed(const LossChances& step, int64_t steps, double low, double high) {
  LossChances all{.width = step.width,
                  .first = static_cast<int64_t>(std::floor(low / step.width)),
                  .of_infinity = static_cast<double>(steps) * step.of_infinity};
  const auto size =
      static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(std::max(0.0, high - low) / step.width) + 4));
  const auto wrapped = [&](int64_t bin) { return ((bin % size) + size) % size; };
  std::vector<double> cyclic(size);
  for (int64_t bin = 0; bin < std::ssize(step.chances); ++bin)
    cyclic[wrapped(step.first + bin)] += step.chances[bin];
  Eigen::FFT<double> fft;
  fft.SetFlag(Eigen::FFT<double>::HalfSpectrum);
  std::vector<std::complex<double>> spectrum;
  fft.fwd(spectrum, cyclic);
  for (std::complex<double>& wave : spectrum)
    wave = std::polar(std::pow(std::abs(wave), static_cast<double>(steps)),
                      std::arg(wave) * static_cast<double>(steps));
  fft.inv(cyclic, spectrum);
  for (int64_t bin = 0; bin < size; ++bin) all.chances.push_back(cyclic[wrapped(all.first + bin)]);
  return all;
}

double epsilon_at(const LossChances& all, double delta) {
  // At each loss: the chance of a higher one, and the same under the other data set, times e^loss.
  double above = all.of_infinity;
  double other = 0;
  for (size_t bin = all.chances.size(); bin-- > 0;) {
    if (above - other > delta || bin == 0)
      return above > delta ? std::max(0.0, all.loss(bin) + std::log((above - delta) / other)) : 0;
    above += all.chances[bin];
    other = (other + all.chances[bin]) * std::exp(-all.width);
  }
  return 0;
}

double epsilon_of(const Profile& profile, double low, double high, const NoisySteps& taken, double delta) {
  const double sigma = taken.noise_multiplier;
  const double deviation = std::min(taken.chance * std::sqrt(std::expm1(1 / (sigma * sigma))), 1 / sigma);
  double width = std::max(deviation / 25, (high - low) / kMostBinsOfStep);
  while (true) {
    const LossChances step = on_grid(profile, low, high, width);
    const double least = reach(step, taken.steps, -1, delta * kTailShare);
    const double most = reach(step, taken.steps, 1, delta * kTailShare);
    if ((most - least) / width < kMostBins)
      return epsilon_at(composed(step, taken.steps, least, most), delta * (1 - (3 * kTailShare)));
    width *= 2;
  }
}

}  // namespace

double spent_epsilon(const NoisySteps& taken, double delta) {
  if (taken.steps == 0) return 0;
  // So little noise guards nothing, and passes what a double holds. This bound ignores the sampling.
  constexpr double kLeastNoise = 0.1;
  if (taken.noise_multiplier < kLeastNoise) {
    const double distance = std::sqrt(static_cast<double>(taken.steps)) / taken.noise_multiplier;
    return distance * ((distance / 2) + std::sqrt(-2 * std::log(delta)));
  }
  const Profile removal = [&](double epsilon) { return delta_of_removal(taken, epsilon); };
  double high = 1e-6;
  while (removal(high) > delta * kTailShare / static_cast<double>(taken.steps)) high *= 1.1;
  if (taken.chance >= 1) return epsilon_of(removal, -high, high, taken, delta);
  const double low = std::max(std::log1p(-taken.chance), -high);
  const Profile addition = [&](double epsilon) {
    return (std::exp(epsilon) * removal(-epsilon)) - std::expm1(epsilon);
  };
  return std::max(epsilon_of(removal, low, high, taken, delta),
                  epsilon_of(addition, -high, -low, taken, delta));
}

double least_noise_multiplier(double chance, int64_t steps, double epsilon, double delta) {
  const auto suffices = [&](double noise) { return spent_epsilon({noise, chance, steps}, delta) <= epsilon; };
  double high = 1;
  while (!suffices(high)) high *= 2;
  double low = high / 2;
  while (suffices(low)) high = std::exchange(low, low / 2);
  while (high > 1.001 * low) {
    const double middle = (low + high) / 2;
    (suffices(middle) ? high : low) = middle;
  }
  return high;
}

int64_t affordable_steps(NoisySteps wanted, double epsilon, double delta) {
  if (spent_epsilon(wanted, delta) <= epsilon) return wanted.steps;
  int64_t affordable = 0;
  int64_t too_many = wanted.steps;
  while (too_many > affordable + 1) {
    wanted.steps = (affordable + too_many) / 2;
    (spent_epsilon(wanted, delta) <= epsilon ? affordable : too_many) = wanted.steps;
  }
  return affordable;
}

}  // namespace baton
