// The passes of a softmax that look at a whole row. Rows are often short, so their ends are masked and not
// peeled.
#include "baton/engine/backends/cpu/wide/vector.h"

namespace baton::cpu::BATON_ISA {

namespace {

template <typename Visit>
void for_parts(int64_t width, const Visit& visit) {
  int64_t at = 0;
  for (; at + kLanes <= width; at += kLanes) visit(at, Part(kLanes));
  if (at < width) visit(at, Part(width - at));
}

/// The sum of a row in 16 interleaved lanes, however many a vector has. `add(sum, at, part)` adds one part.
template <typename Add>
Vector row_sum(int64_t width, const Add& add) {
  constexpr int kVectors = 16 / kLanes;
  std::array<Vector, kVectors> sums{};
  int64_t at = 0;
  for (; at + 16 <= width; at += 16) {
    BATON_UNROLL
    for (int v = 0; v < kVectors; ++v) sums[v] = add(sums[v], at + (v * kLanes), Part(kLanes));
  }
  if (at < width) {
    BATON_UNROLL
    for (int v = 0; v < kVectors; ++v)
      sums[v] = add(sums[v], at + (v * kLanes), Part(width - at - (v * kLanes)));
  }
  for (int half = kVectors / 2; half > 0; half /= 2) {
    for (int v = 0; v < half; ++v) sums[v] += sums[v + half];
  }
  return fold(sums[0], [](Vector a, Vector b) { return a + b; });
}

}  // namespace

[[gnu::flatten]] void subtract_maxima(int64_t rows, int64_t width, const float* x, float* out) {
  const auto higher = [](Vector a, Vector b) { return b > a ? b : a; };
  for (; rows > 0; --rows, x += width, out += width) {
    Vector best = broadcast(-__builtin_inff());
    for_parts(width, [&](int64_t at, Part part) {
      best = part.is_inside() ? higher(best, part.load(x + at)) : best;
    });
    best = fold(best, higher);
    for_parts(width, [&](int64_t at, Part part) { part.store(out + at, part.load(x + at) - best); });
  }
}

[[gnu::flatten]] void divide_by_sums(int64_t rows, int64_t width, float* x) {
  for (; rows > 0; --rows, x += width) {
    const Vector total =
        row_sum(width, [&](Vector sum, int64_t at, Part part) { return sum + part.load(x + at); });
    const Vector inverse = broadcast(1 / total[0]);
    for_parts(width, [&](int64_t at, Part part) { part.store(x + at, part.load(x + at) * inverse); });
  }
}

namespace {

bool is_all_zero(const float* values, int64_t count) {
  for (int64_t at = 0; at < count; ++at) {
    if (values[at] != 0) return false;
  }
  return true;
}

}  // namespace

[[gnu::flatten]] void softmax_gradient(int64_t rows, int64_t width, const float* g, const float* y,
                                       float* out) {
  for (; rows > 0; --rows, g += width, y += width, out += width) {
    const Vector dot = row_sum(width, [&](Vector sum, int64_t at, Part part) {
      return multiply_add(part.load(g + at), part.load(y + at), sum);
    });
    // A row that is masked as a whole has no softmax. If nothing has used it, it has no gradient either.
    if (__builtin_isnan(dot[0]) != 0 && is_all_zero(g, width)) {
      __builtin_memset(out, 0, width * sizeof(float));
      continue;
    }
    for_parts(width, [&](int64_t at, Part part) {
      part.store(out + at, part.load(y + at) * (part.load(g + at) - dot));
    });
  }
}

}  // namespace baton::cpu::BATON_ISA
