// Element-wise formulas. They have no branches, tables or library calls, so a compiler vectorises them at any
// width, and every width gives the same bits. A NaN goes through all of them.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>
#include <numbers>

namespace baton::formula {

/// Within 2 units in the last place. Gives exactly 0 below the smallest normal result, so masked logits
/// vanish.
inline float exp(float x) {
  constexpr float kLowest = -87.3F;
  constexpr float kHighest = 88.72283F;
  constexpr float kRound = 12582912.0F;  // 1.5 * 2^23: adding it rounds to a whole number
  const float shifted = (x * std::numbers::log2e_v<float>)+kRound;
  const float n = shifted - kRound;
  // ln 2 in two parts; the first has so few bits that its product with n is exact.
  const float r = (x - (n * 0.693359375F)) + (n * 2.12194440e-4F);
  float series = 1.0F / 5040;
  for (const float coefficient : {1.0F / 720, 1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F, 1.0F, 1.0F}) {
    series = (series * r) + coefficient;
  }
  const std::uint32_t exponent = std::bit_cast<std::uint32_t>(shifted) << 23U;
  const float result = std::bit_cast<float>(std::bit_cast<std::uint32_t>(series) + exponent);
  const float beyond = x > kHighest ? std::numeric_limits<float>::infinity() : (x < kLowest ? 0.0F : x);
  return x >= kLowest && x <= kHighest ? result : beyond;
}

inline float sigmoid(float x) { return 1 / (1 + exp(-x)); }

inline float tanh(float x) {
  const float square = x * x;
  float series = -1382.0F / 155925;
  for (const float coefficient : {62.0F / 2835, -17.0F / 315, 2.0F / 15, -1.0F / 3, 1.0F}) {
    series = (series * square) + coefficient;
  }
  const float far = std::copysign(1 - (2 / (exp(2 * std::fabs(x)) + 1)), x);
  return square < 0.09F ? x * series : far;
}

/// erfc(|x|) / exp(-x * x), by formula 7.1.26 of Abramowitz and Stegun.
inline float scaled_tail(float x) {
  const float t = 1 / (1 + (0.3275911F * std::fabs(x)));
  float tail = 1.061405429F;
  for (const float coefficient : {-1.453152027F, 1.421413741F, -0.284496736F, 0.254829592F}) {
    tail = (tail * t) + coefficient;
  }
  return tail * t;
}

/// Taylor's series near 0, and the tail elsewhere: absolute error under 3e-7.
inline float erf(float x) {
  const float square = x * x;
  float series = -1.0F / 1320;
  for (const float coefficient : {1.0F / 216, -1.0F / 42, 1.0F / 10, -1.0F / 3, 1.0F}) {
    series = (series * square) + coefficient;
  }
  const float far = std::copysign(1 - (scaled_tail(x) * exp(-square)), x);
  return square < 0.25F ? 2 * std::numbers::inv_sqrtpi_v<float> * x * series : far;
}

/// `bell` is exp(-x * x / 2). Near 0 the result is near a half, so it needs no series.
inline float normal_cdf(float x, float bell) {
  const float tail = 0.5F * scaled_tail(x * (std::numbers::sqrt2_v<float> / 2)) * bell;
  return x < 0 ? tail : 1 - tail;
}

inline float gelu(float x) { return x * normal_cdf(x, exp(-0.5F * x * x)); }

inline float gelu_slope(float x) {
  constexpr float kDensityAtZero = std::numbers::inv_sqrtpi_v<float> / std::numbers::sqrt2_v<float>;
  const float bell = exp(-0.5F * x * x);
  return normal_cdf(x, bell) + (x * kDensityAtZero * bell);
}

template <typename T>
bool is_nan(T x) {
  return x != x;  // NOLINT(misc-redundant-expression): also works for integers
}

template <typename T>
T max(T a, T b) {
  return b > a || is_nan(b) ? b : a;
}

template <typename T>
T min(T a, T b) {
  return b < a || is_nan(b) ? b : a;
}

}  // namespace baton::formula
