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

/// Steps that are alike.
struct Repeated {
  LossChances step;
  double steps = 0;
};

/// By Chernoff's bound: how far the sum of the losses gets on one side, but for the chance `tail`.
double reach(const std::vector<Repeated>& all, double side, double tail) {
  double least = 0;
  for (const auto& [step, steps] : all)
    least += steps * (side > 0 ? step.loss(step.chances.size() - 1) : -step.loss(0));
  for (int power = -6; power <= 14; ++power) {
    const double order = std::ldexp(1, power);
    double log_moment = 0;
    for (const auto& [step, steps] : all) {
      double moment = 0;
      for (size_t bin = 0; bin < step.chances.size(); ++bin) {
        if (step.chances[bin] > 0) moment += step.chances[bin] * std::exp(order * side * step.loss(bin));
      }
      log_moment += steps * std::log(moment);
    }
    const double bound = (log_moment - std::log(tail)) / order;
    if (!std::isfinite(bound)) break;
    least = std::min(least, bound);
  }
  return side * least;
}

LossChances composed(const std::vector<Repeated>& parts, double width, double low, double high) {
  LossChances all{.width = width, .first = static_cast<int64_t>(std::floor(low / width))};
  const auto size =
      static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(std::max(0.0, high - low) / width) + 4));
  const auto wrapped = [&](int64_t bin) { return ((bin % size) + size) % size; };
  Eigen::FFT<double> fft;
  fft.SetFlag(Eigen::FFT<double>::HalfSpectrum);
  std::vector<double> cyclic;
  std::vector<std::complex<double>> product((size / 2) + 1, 1);
  for (const auto& [step, steps] : parts) {
    all.of_infinity += steps * step.of_infinity;
    cyclic.assign(size, 0);
    for (int64_t bin = 0; bin < std::ssize(step.chances); ++bin)
      cyclic[wrapped(step.first + bin)] += step.chances[bin];
    std::vector<std::complex<double>> spectrum;
    fft.fwd(spectrum, cyclic);
    for (size_t wave = 0; wave < product.size(); ++wave)
      product[wave] *=
          std::polar(std::pow(std::abs(spectrum[wave]), steps), std::arg(spectrum[wave]) * steps);
  }
  fft.inv(cyclic, product);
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

/// Steps that are alike, for one order of the two data sets. The grid of each spans `low` to `high`.
struct ProfiledSteps {
  NoisySteps taken;
  Profile profile;
  double low = 0;
  double high = 0;
};

double epsilon_of(const std::vector<ProfiledSteps>& all, double delta) {
  double least_deviation = INFINITY;
  double widest = 0;
  for (const auto& [taken, profile, low, high] : all) {
    const double sigma = taken.noise_multiplier;
    least_deviation =
        std::min({least_deviation, taken.chance * std::sqrt(std::expm1(1 / (sigma * sigma))), 1 / sigma});
    widest = std::max(widest, high - low);
  }
  double width = std::max(least_deviation / 25, widest / kMostBinsOfStep);
  while (true) {
    std::vector<Repeated> parts;
    for (const auto& [taken, profile, low, high] : all)
      parts.push_back({on_grid(profile, low, high, width), static_cast<double>(taken.steps)});
    const double least = reach(parts, -1, delta * kTailShare);
    const double most = reach(parts, 1, delta * kTailShare);
    if ((most - least) / width < kMostBins)
      return epsilon_at(composed(parts, width, least, most), delta * (1 - (3 * kTailShare)));
    width *= 2;
  }
}

}  // namespace

double spent_epsilon(std::vector<NoisySteps> taken, double delta) {
  std::erase_if(taken, [](const NoisySteps& some) { return some.steps == 0; });
  if (taken.empty()) return 0;
  double steps = 0;
  for (const NoisySteps& some : taken) steps += static_cast<double>(some.steps);
  // So little noise guards nothing, and passes what a double holds. This bound ignores the sampling.
  constexpr double kLeastNoise = 0.1;
  const double least_noise = std::ranges::min(taken, {}, &NoisySteps::noise_multiplier).noise_multiplier;
  if (least_noise < kLeastNoise) {
    const double distance = std::sqrt(steps) / least_noise;
    return distance * ((distance / 2) + std::sqrt(-2 * std::log(delta)));
  }
  std::vector<ProfiledSteps> removals;
  std::vector<ProfiledSteps> additions;
  for (const NoisySteps& some : taken) {
    const Profile removal = [some](double epsilon) { return delta_of_removal(some, epsilon); };
    const Profile addition = [removal](double epsilon) {
      return (std::exp(epsilon) * removal(-epsilon)) - std::expm1(epsilon);
    };
    double high = 1e-6;
    while (removal(high) > delta * kTailShare / steps) high *= 1.1;
    const double low = std::max(std::log1p(-some.chance), -high);
    removals.push_back({some, removal, low, high});
    // Without sampling the two are the same.
    additions.push_back({some, some.chance >= 1 ? removal : addition, -high, -low});
  }
  return std::max(epsilon_of(removals, delta), epsilon_of(additions, delta));
}

double least_noise_multiplier(double chance, int64_t steps, double epsilon, double delta) {
  const auto suffices = [&](double noise) {
    return spent_epsilon({{noise, chance, steps}}, delta) <= epsilon;
  };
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

}  // namespace baton
