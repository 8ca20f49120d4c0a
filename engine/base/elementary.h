// The elementary functions, in double precision and good to a few units in the last place. The C libraries of
// different systems round them differently. These use only operations whose results IEEE 754 prescribes, so
// they give the same bits everywhere. All that can affect a weight must use them.
#pragma once

#include <cmath>
#include <cstdint>
#include <limits>
#include <numbers>

#include "baton/engine/base/portable.h"

namespace baton::elementary {

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();
inline constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
inline constexpr double kHalfPi = std::numbers::pi / 2;
/// ln 2 in two parts. The first has so few bits that its product with an exponent is exact.
inline constexpr double kLn2High = 0x1.62e42fp-1;
inline constexpr double kLn2Low = 0x1.df473de6af279p-26;

/// The sum of x^k / (first + k * Step)!, for the first `Terms` values of k.
template <int First, int Step, int Terms>
BATON_PORTABLE double factorial_series(double x) {
  constexpr double kCoefficient = [] {
    double factorial = 1;
    for (int factor = 2; factor <= First; ++factor) factorial *= factor;
    return 1 / factorial;
  }();
  if constexpr (Terms == 1) {
    return kCoefficient;
  } else {
    return kCoefficient + (x * factorial_series<First + Step, Step, Terms - 1>(x));
  }
}

/// 1 + x / 3 + x^2 / 5 and so on, for |x| under 0.03.
template <int Divisor = 1>
BATON_PORTABLE double odd_series(double x) {
  if constexpr (Divisor > 21) {
    return 0;
  } else {
    return (1.0 / Divisor) + (x * odd_series<Divisor + 2>(x));
  }
}

BATON_PORTABLE inline double exp(double x) {
  if (!(std::fabs(x) < 750)) return x < 0 ? 0 : x + kInfinity;
  const double twos = std::floor((x * std::numbers::log2e) + 0.5);
  const double rest = (x - (twos * kLn2High)) - (twos * kLn2Low);
  return std::ldexp(factorial_series<0, 1, 14>(rest), static_cast<int>(twos));
}

BATON_PORTABLE inline double log(double x) {
  if (x == 0) return -kInfinity;
  if (!(x > 0 && x < kInfinity)) return x < 0 ? kNan : x;
  int twos = 0;
  double fraction = std::frexp(x, &twos);
  if (fraction < std::numbers::sqrt2 / 2) {
    fraction *= 2;
    --twos;
  }
  const double ratio = (fraction - 1) / (fraction + 1);
  return (twos * kLn2High) + ((2 * ratio * odd_series(ratio * ratio)) + (twos * kLn2Low));
}

BATON_PORTABLE inline double log1p(double x) {
  const double sum = 1 + x;
  // The second factor makes up for the rounding of the sum.
  return sum == 1 || sum == kInfinity ? x : log(sum) * (x / (sum - 1));
}

/// By repeated squaring.
BATON_PORTABLE inline double whole_power(double base, std::uint64_t exponent) {
  double result = 1;
  for (; exponent > 0; exponent /= 2, base *= base) {
    if (exponent % 2 == 1) result *= base;
  }
  return result;
}

/// With the special cases of C's pow. Its error grows with the result's logarithm.
BATON_PORTABLE inline double pow(double base, double exponent) {
  const double size = std::fabs(base);
  if (exponent == 0 || base == 1 || (size == 1 && std::fabs(exponent) == kInfinity)) return 1;
  const bool is_whole = exponent == std::floor(exponent);
  if (base < 0 && size < kInfinity && !is_whole) return kNan;
  const double result = exp(exponent * log(size));
  return is_whole && exponent / 2 != std::floor(exponent / 2) ? std::copysign(result, base) : result;
}

/// sin(x + quarters * pi / 2). Beyond 2^50 a float's neighbours are millions of turns apart, and the result
/// is only some value of the sine.
BATON_PORTABLE inline double turned_sine(double x, std::int64_t quarters) {
  if (!(std::fabs(x) < kInfinity)) return kNan;
  if (std::fabs(x) > 0x1p50) x = std::fmod(x, 4 * kHalfPi);
  const double turns = std::floor((x / kHalfPi) + 0.5);
  // The second constant is what the first lacks of pi / 2.
  const double rest = turns == 0 ? x : std::fma(-turns, 0x1.1a62633145c07p-54, std::fma(-turns, kHalfPi, x));
  quarters += static_cast<std::int64_t>(turns);
  const double value = (quarters & 1) == 0 ? rest * factorial_series<1, 2, 10>(-rest * rest)
                                           : factorial_series<0, 2, 10>(-rest * rest);
  return (quarters & 2) == 0 ? value : -value;
}

BATON_PORTABLE inline double sin(double x) { return turned_sine(x, 0); }
BATON_PORTABLE inline double cos(double x) { return turned_sine(x, 1); }
BATON_PORTABLE inline double tan(double x) { return sin(x) / cos(x); }

BATON_PORTABLE inline double atan(double x) {
  const bool is_steep = std::fabs(x) > 1;
  double slope = is_steep ? 1 / x : x;
  // Each turn halves the angle.
  for (int turn = 0; turn < 3; ++turn) slope /= 1 + std::sqrt(1 + (slope * slope));
  const double angle = 8 * slope * odd_series(-slope * slope);
  return is_steep ? std::copysign(kHalfPi, x) - angle : angle;
}

BATON_PORTABLE inline double asin(double x) { return atan(x / std::sqrt((1 - x) * (1 + x))); }
BATON_PORTABLE inline double acos(double x) { return 2 * atan(std::sqrt((1 - x) / (1 + x))); }

// These five are for the range of floats.
BATON_PORTABLE inline double sinh(double x) {
  return std::fabs(x) < 1 ? x * factorial_series<1, 2, 10>(x * x) : (exp(x) - exp(-x)) / 2;
}
BATON_PORTABLE inline double cosh(double x) { return (exp(x) + exp(-x)) / 2; }
BATON_PORTABLE inline double asinh(double x) {
  const double size = std::fabs(x);
  return size == kInfinity ? x : std::copysign(log1p(size + (x * x / (1 + std::sqrt(1 + (x * x))))), x);
}
BATON_PORTABLE inline double acosh(double x) {
  return x < 1 ? kNan : log1p(x - 1 + std::sqrt((x - 1) * (x + 1)));
}
BATON_PORTABLE inline double atanh(double x) { return (log1p(x) - log1p(-x)) / 2; }

}  // namespace baton::elementary
