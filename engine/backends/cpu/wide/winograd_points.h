// The transforms of Winograd's minimal filtering (Lavin and Gray, 2016). A tile of 6 x 6 inputs and a filter
// are each taken to 36 points, multiplied point by point, and taken back to 4 x 4 outputs: a quarter of the
// multiplications. The weights' gradient runs the same steps transposed.
#pragma once

#include "baton/engine/backends/cpu/wide/vector.h"

namespace baton::cpu::BATON_ISA {

template <size_t N>
using Line = std::array<Vector, N>;
inline constexpr int kSide = Winograd::kSide;
inline constexpr int kWide = 6;

// The points are 0, +-kNear, +-kFar and infinity. These lose less precision than the usual 1 and 2, and their
// powers are exact.
inline constexpr float kNear = 0.625F;
inline constexpr float kFar = 1.5F;
inline constexpr float kNear2 = kNear * kNear;
inline constexpr float kFar2 = kFar * kFar;
// What a filter's value at each point is multiplied by.
inline constexpr float kZeroScale = 1 / (kNear2 * kFar2);
inline constexpr float kNearScale = 1 / (2 * kNear2 * (kNear2 - kFar2));
inline constexpr float kFarScale = 1 / (2 * kFar2 * (kFar2 - kNear2));

inline Vector plus(Vector sum, float factor, Vector x) { return multiply_add(broadcast(factor), x, sum); }

// A pair of points shares the product with its odd part. Sums also have units of their own on AMD's
// processors, where a fused multiply-add holds up the stores.
inline Line<6> inputs_to_points(const Line<6>& d) {
  const Vector near_even = plus(d[4], -kFar2, d[2]);
  const Vector near_odd = plus(d[3], -kFar2, d[1]);
  const Vector far_even = plus(d[4], -kNear2, d[2]);
  const Vector far_odd = plus(d[3], -kNear2, d[1]);
  return {plus(near_even, -kNear2, plus(d[2], -kFar2, d[0])),
          near_even + (near_odd * kNear),
          near_even - (near_odd * kNear),
          far_even + (far_odd * kFar),
          far_even - (far_odd * kFar),
          plus(plus(d[5], -kFar2, d[3]), -kNear2, near_odd)};
}

inline Line<6> weights_to_points(const Line<3>& g) {
  const Vector near = plus(g[0] * kNearScale, kNear2 * kNearScale, g[2]);
  const Vector far = plus(g[0] * kFarScale, kFar2 * kFarScale, g[2]);
  return {g[0] * kZeroScale,
          plus(near, kNear * kNearScale, g[1]),
          plus(near, -kNear * kNearScale, g[1]),
          plus(far, kFar * kFarScale, g[1]),
          plus(far, -kFar * kFarScale, g[1]),
          g[2]};
}

inline Line<3> points_to_weights(const Line<6>& m) {
  const Vector near = m[1] + m[2];
  const Vector far = m[3] + m[4];
  return {plus(plus(m[0] * kZeroScale, kNearScale, near), kFarScale, far),
          plus((m[1] - m[2]) * (kNear * kNearScale), kFar * kFarScale, m[3] - m[4]),
          plus(plus(m[5], kNear2 * kNearScale, near), kFar2 * kFarScale, far)};
}

inline Line<4> points_to_outputs(const Line<6>& m) {
  const Vector near_sum = m[1] + m[2];
  const Vector near_gap = m[1] - m[2];
  const Vector far_sum = m[3] + m[4];
  const Vector far_gap = m[3] - m[4];
  return {m[0] + near_sum + far_sum, plus(near_gap * kNear, kFar, far_gap),
          plus(near_sum * kNear2, kFar2, far_sum),
          plus(plus(m[5], kNear2 * kNear, near_gap), kFar2 * kFar, far_gap)};
}

inline Line<6> outputs_to_points(const Line<4>& y) {
  const Vector near_even = plus(y[0], kNear2, y[2]);
  const Vector near_odd = plus(y[1], kNear2, y[3]);
  const Vector far_even = plus(y[0], kFar2, y[2]);
  const Vector far_odd = plus(y[1], kFar2, y[3]);
  return {y[0],
          near_even + (near_odd * kNear),
          near_even - (near_odd * kNear),
          far_even + (far_odd * kFar),
          far_even - (far_odd * kFar),
          y[3]};
}

/// Applies a rule along both axes of a square, from `get(row, column)` to `put(row, column, value)`.
template <size_t From, size_t To, typename Get, typename Put>
[[gnu::always_inline]] inline void transform(Line<To> (*rule)(const Line<From>&), const Get& get,
                                             const Put& put) {
  std::array<Line<To>, From> half;
  Line<From> line;
  BATON_UNROLL
  for (int row = 0; row < int{From}; ++row) {
    BATON_UNROLL
    for (int column = 0; column < int{From}; ++column) line[column] = get(row, column);
    half[row] = rule(line);
  }
  BATON_UNROLL
  for (int column = 0; column < int{To}; ++column) {
    BATON_UNROLL
    for (int row = 0; row < int{From}; ++row) line[row] = half[row][column];
    const Line<To> result = rule(line);
    BATON_UNROLL
    for (int row = 0; row < int{To}; ++row) put(row, column, result[row]);
  }
}

}  // namespace baton::cpu::BATON_ISA
