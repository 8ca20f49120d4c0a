// Element-wise formulas, for every back end. They have no branches, tables or library calls, so a compiler
// vectorises them at any width, and every width gives the same bits. A NaN goes through all of them.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>
#include <numbers>
#include "baton/engine/base/portable.h"

namespace baton::formula {

/// Within 2 units in the last place. Gives exactly 0 below the smallest normal result, so masked logits
/// vanish.
BATON_PORTABLE inline float exp(float x) {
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

BATON_PORTABLE inline float sigmoid(float x) { return 1 / (1 + exp(-x)); }

BATON_PORTABLE inline float tanh(float x) {
  const float square = x * x;
  float series = -1382.0F / 155925;
  for (const float coefficient : {62.0F / 2835, -17.0F / 315, 2.0F / 15, -1.0F / 3, 1.0F}) {
    series = (series * square) + coefficient;
  }
  const float far = std::copysign(1 - (2 / (exp(2 * std::fabs(x)) + 1)), x);
  return square < 0.09F ? x * series : far;
}

/// erfc(|x|) / exp(-x * x), by formula 7.1.26 of Abramowitz and Stegun.
BATON_PORTABLE inline float scaled_tail(float x) {
  const float t = 1 / (1 + (0.3275911F * std::fabs(x)));
  float tail = 1.061405429F;
  for (const float coefficient : {-1.453152027F, 1.421413741F, -0.284496736F, 0.254829592F}) {
    tail = (tail * t) + coefficient;
  }
  return tail * t;
}

/// Taylor's series near 0, and the tail elsewhere: absolute error under 3e-7.
BATON_PORTABLE inline float erf(float x) {
  const float square = x * x;
  float series = -1.0F / 1320;
  for (const float coefficient : {1.0F / 216, -1.0F / 42, 1.0F / 10, -1.0F / 3, 1.0F}) {
    series = (series * square) + coefficient;
  }
  const float far = std::copysign(1 - (scaled_tail(x) * exp(-square)), x);
  return square < 0.25F ? 2 * std::numbers::inv_sqrtpi_v<float> * x * series : far;
}

/// `bell` is exp(-x * x / 2). Near 0 the result is near a half, so it needs no series.
BATON_PORTABLE inline float normal_cdf(float x, float bell) {
  const float tail = 0.5F * scaled_tail(x * (std::numbers::sqrt2_v<float> / 2)) * bell;
  return x < 0 ? tail : 1 - tail;
}

BATON_PORTABLE inline float gelu(float x) { return x * normal_cdf(x, exp(-0.5F * x * x)); }

BATON_PORTABLE inline float gelu_slope(float x) {
  constexpr float kDensityAtZero = std::numbers::inv_sqrtpi_v<float> / std::numbers::sqrt2_v<float>;
  const float bell = exp(-0.5F * x * x);
  return normal_cdf(x, bell) + (x * kDensityAtZero * bell);
}

template <typename T>
BATON_PORTABLE bool is_nan(T x) {
  return x != x;  // NOLINT(misc-redundant-expression): also works for integers
}

template <typename T>
BATON_PORTABLE T max(T a, T b) {
  return b > a || is_nan(b) ? b : a;
}

template <typename T>
BATON_PORTABLE T min(T a, T b) {
  return b < a || is_nan(b) ? b : a;
}

BATON_PORTABLE inline float relu(float x) { return x < 0 ? 0 : x; }
BATON_PORTABLE inline float relu_gradient(float g, float y) { return y > 0 ? g : 0; }
BATON_PORTABLE inline float tanh_gradient(float g, float y) { return g * (1 - (y * y)); }
BATON_PORTABLE inline float sigmoid_gradient(float g, float y) { return g * (1 - y) * y; }
BATON_PORTABLE inline float gelu_gradient(float g, float x) { return g * gelu_slope(x); }

BATON_PORTABLE inline float clip(float x, float low, float high) {
  const float raised = x < low ? low : x;
  return raised > high ? high : raised;
}
BATON_PORTABLE inline float clip_gradient(float g, float y, float low, float high) {
  return y > low && y < high ? g : 0;
}

BATON_PORTABLE inline float divide(float a, float b) { return a / b; }
/// A processor traps on a division by 0, and on the lowest integer divided by -1.
BATON_PORTABLE inline std::int64_t divide(std::int64_t a, std::int64_t b) {
  return b == 0 || b == -1
             ? static_cast<std::int64_t>(static_cast<std::uint64_t>(a) * static_cast<std::uint64_t>(b))
             : a / b;
}

/// The place of the first, or the `last`, highest of some values that lie `stride` apart.
template <typename T>
BATON_PORTABLE std::int64_t arg_max(const T* x, std::int64_t count, std::int64_t stride, bool last) {
  std::int64_t best = 0;
  for (std::int64_t i = 1; i < count; ++i) {
    if (x[i * stride] > x[best * stride] || (last && x[i * stride] == x[best * stride])) best = i;
  }
  return best;
}

}  // namespace baton::formula

// The primitives that are one function of floats. Each list calls X(Primitive, function).
// clang-format off
#define BATON_UNARY_FORMULAS(X) \
  X(Erf, formula::erf) X(Sqrt, sqrtf) X(Exp, formula::exp) X(Tanh, formula::tanh) X(Sigmoid, formula::sigmoid) \
  X(Relu, formula::relu) X(Gelu, formula::gelu)
#define BATON_BINARY_FORMULAS(X) \
  X(TanhGrad, formula::tanh_gradient) X(SigmoidGrad, formula::sigmoid_gradient) \
  X(ReluGrad, formula::relu_gradient) X(GeluGrad, formula::gelu_gradient) X(Pow, powf) X(Fmod, fmodf)
#define BATON_UNARY_LIBRARY_FUNCTIONS(X) \
  X(Log, logf) X(Log1p, log1pf) X(Sin, sinf) X(Cos, cosf) X(Tan, tanf) X(Asin, asinf) X(Acos, acosf) \
  X(Atan, atanf) X(Sinh, sinhf) X(Cosh, coshf) X(Asinh, asinhf) X(Acosh, acoshf) X(Atanh, atanhf) \
  X(Floor, floorf) X(Round, nearbyintf)
// clang-format on
