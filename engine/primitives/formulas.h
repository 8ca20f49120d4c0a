// Element-wise formulas, for every back end. The common ones have no branches, tables or library calls, so a
// compiler vectorises them at any width, and every width gives the same bits. A NaN goes through all of them.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>
#include <numbers>
#include "baton/engine/base/elementary.h"
#include "baton/engine/formats/narrow_floats.h"

namespace baton::formula {

/// By Horner's rule, from the highest power down.
template <typename... Floats>
BATON_PORTABLE float polynomial(float x, float highest, Floats... others) {
  ((highest = std::fma(highest, x, others)), ...);
  return highest;
}

/// exp(x) is `series` times a power of two, whose exponent `scale` has in the place of a float's. Both are
/// nonsense if the result is no normal float. Choosing afterwards is faster than limiting x first, where a
/// compiler would follow each limit through the whole formula.
struct Exponential {
  BATON_PORTABLE explicit Exponential(float x) {
    constexpr float kRound = 12582912.0F;  // 1.5 * 2^23: adding it rounds to a whole number
    const float shifted = std::fma(x, std::numbers::log2e_v<float>, kRound);
    const float n = shifted - kRound;
    // ln 2 in two parts; the first has so few bits that its product with n is exact.
    const float r = std::fma(n, 2.12194440e-4F, std::fma(n, -0.693359375F, x));
    series = polynomial(r, 1.0F / 5040, 1.0F / 720, 1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F, 1.0F, 1.0F);
    scale = std::bit_cast<std::uint32_t>(shifted) << 23U;
  }

  float series;
  std::uint32_t scale;
};

/// Within 2 units in the last place. Gives exactly 0 where it would be denormal, so masked logits vanish.
BATON_PORTABLE inline float exp(float x) {
  const Exponential parts(x);
  // 2^128 is no float, though its product with the series may be. So the exponents are added.
  const auto value = std::bit_cast<float>(std::bit_cast<std::uint32_t>(parts.series) + parts.scale);
  const float finite = x < -87.3365F ? 0 : value;
  return x <= 88.72283F ? finite : x + std::numeric_limits<float>::infinity();
}

/// The logit of a class that is left out. Unlike minus infinity, it can be subtracted from itself.
inline constexpr float kNoLogit = -1e30F;

/// exp(x) for x <= 0, or 0 where that is under 2^-63. Beside the 1 that a softmax or a distribution also has,
/// such a share counts for nothing, and its products would be denormal.
BATON_PORTABLE inline float share(float x) {
  const Exponential parts(x);
  const float value = parts.series * std::bit_cast<float>(parts.scale + std::bit_cast<std::uint32_t>(1.0F));
  return x < -43.6F ? 0 : value;
}

/// A function of elementary.h for floats.
template <auto Function, typename... Floats>
BATON_PORTABLE float rounded(Floats... x) {
  return static_cast<float>(Function(x...));
}

BATON_PORTABLE inline float sigmoid(float x) { return 1 / (1 + exp(-x)); }

BATON_PORTABLE inline float tanh(float x) {
  const float square = x * x;
  const float series =
      polynomial(square, -1382.0F / 155925, 62.0F / 2835, -17.0F / 315, 2.0F / 15, -1.0F / 3, 1.0F);
  const float far = std::copysign(1 - (2 / (exp(2 * std::fabs(x)) + 1)), x);
  return square < 0.09F ? x * series : far;
}

/// erfc(|x|) / exp(-x * x), by formula 7.1.26 of Abramowitz and Stegun.
BATON_PORTABLE inline float scaled_tail(float x) {
  const float t = 1 / std::fma(0.3275911F, std::fabs(x), 1.0F);
  return t * polynomial(t, 1.061405429F, -1.453152027F, 1.421413741F, -0.284496736F, 0.254829592F);
}

/// Taylor's series near 0, and the tail elsewhere: absolute error under 3e-7.
BATON_PORTABLE inline float erf(float x) {
  const float square = x * x;
  const float series = polynomial(square, -1.0F / 1320, 1.0F / 216, -1.0F / 42, 1.0F / 10, -1.0F / 3, 1.0F);
  const float far = std::copysign(1 - (scaled_tail(x) * exp(-square)), x);
  return square < 0.25F ? 2 * std::numbers::inv_sqrtpi_v<float> * x * series : far;
}

/// `bell` is exp(-x * x / 2). Near 0 the result is near a half, so it needs no series.
BATON_PORTABLE inline float normal_cdf(float x, float bell) {
  const float tail = 0.5F * scaled_tail(x * (std::numbers::sqrt2_v<float> / 2)) * bell;
  return x < 0 ? tail : 1 - tail;
}

BATON_PORTABLE inline float gelu(float x) { return x * normal_cdf(x, share(-0.5F * x * x)); }

BATON_PORTABLE inline float gelu_slope(float x) {
  constexpr float kDensityAtZero = std::numbers::inv_sqrtpi_v<float> / std::numbers::sqrt2_v<float>;
  const float bell = share(-0.5F * x * x);
  return normal_cdf(x, bell) + (x * kDensityAtZero * bell);
}

BATON_PORTABLE inline float silu(float x) { return x * sigmoid(x); }
BATON_PORTABLE inline float swiglu(float gate, float x) { return silu(gate) * x; }

BATON_PORTABLE inline float silu_gradient(float g, float x) {
  const float open = sigmoid(x);
  return g * open * std::fma(x, 1 - open, 1.0F);
}

/// GELU's approximation by tanh is x * sigmoid(kGeluSlope * x + kGeluCube * x^3).
inline constexpr float kGeluSlope = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
inline constexpr float kGeluCube = 0.044715F * kGeluSlope;

BATON_PORTABLE inline float gelu_tanh(float x) {
  return x * sigmoid(x * std::fma(x * x, kGeluCube, kGeluSlope));
}

BATON_PORTABLE inline float gelu_tanh_gradient(float g, float x) {
  const float open = sigmoid(x * std::fma(x * x, kGeluCube, kGeluSlope));
  return g * open * std::fma(x * (1 - open), std::fma(x * x, 3 * kGeluCube, kGeluSlope), 1.0F);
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

BATON_PORTABLE inline float hard_swish(float x) { return x * clip(x + 3, 0, 6) * (1.0F / 6); }
BATON_PORTABLE inline float hard_swish_gradient(float g, float x) {
  const float between = g * ((x * (1.0F / 3)) + 0.5F);
  return x <= -3 ? 0 : (x >= 3 ? g : between);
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
  X(Relu, formula::relu) X(Gelu, formula::gelu) X(GeluTanh, formula::gelu_tanh) X(Silu, formula::silu) \
  X(HardSwish, formula::hard_swish) X(RoundToBf16, round_to_bf16)
#define BATON_BINARY_FORMULAS(X) \
  X(TanhGrad, formula::tanh_gradient) X(SigmoidGrad, formula::sigmoid_gradient) \
  X(ReluGrad, formula::relu_gradient) X(GeluGrad, formula::gelu_gradient) \
  X(GeluTanhGrad, formula::gelu_tanh_gradient) X(SiluGrad, formula::silu_gradient) X(SwiGlu, formula::swiglu) \
  X(HardSwishGrad, formula::hard_swish_gradient) X(Pow, formula::rounded<elementary::pow>) X(Fmod, fmodf)
#define BATON_UNARY_RARE_FUNCTIONS(X) \
  X(Log, formula::rounded<elementary::log>) X(Log1p, formula::rounded<elementary::log1p>) \
  X(Sin, formula::rounded<elementary::sin>) X(Cos, formula::rounded<elementary::cos>) \
  X(Tan, formula::rounded<elementary::tan>) X(Asin, formula::rounded<elementary::asin>) \
  X(Acos, formula::rounded<elementary::acos>) X(Atan, formula::rounded<elementary::atan>) \
  X(Sinh, formula::rounded<elementary::sinh>) X(Cosh, formula::rounded<elementary::cosh>) \
  X(Asinh, formula::rounded<elementary::asinh>) X(Acosh, formula::rounded<elementary::acosh>) \
  X(Atanh, formula::rounded<elementary::atanh>) \
  X(Floor, floorf) X(Round, nearbyintf)
// clang-format on
