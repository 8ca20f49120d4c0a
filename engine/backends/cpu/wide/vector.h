// The widest vector of floats that this file is compiled for. Only the few operations here differ between
// instruction sets.
#pragma once

#include <array>
#include <utility>

#ifdef __AVX2__
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#include "baton/engine/backends/cpu/wide/wide.h"

// The loop that follows has a fixed length, and must be unrolled so that its arrays become registers.
#define BATON_UNROLL _Pragma("GCC unroll 16")

namespace baton::cpu::BATON_ISA {

#ifdef __AVX512F__
inline constexpr int kLanes = 16;
#elif defined(__AVX2__)
inline constexpr int kLanes = 8;
#else
inline constexpr int kLanes = 4;
#endif
#if defined(__AVX512F__) || defined(__aarch64__)
inline constexpr int kRegisters = 32;
#else
inline constexpr int kRegisters = 16;
#endif

using Vector = float __attribute__((vector_size(kLanes * sizeof(float))));
using Lanes = std::int32_t __attribute__((vector_size(kLanes * sizeof(float))));
using LaneIndices = std::make_integer_sequence<int, kLanes>;

inline int64_t lesser(int64_t a, int64_t b) { return a < b ? a : b; }

inline Vector broadcast(float value) { return value - Vector{}; }

inline Vector load(const float* from) {
  Vector values;
  __builtin_memcpy(&values, from, sizeof(values));
  return values;
}

inline void store(float* to, Vector values) { __builtin_memcpy(to, &values, sizeof(values)); }

/// The first `count` lanes of a vector. It touches no memory beyond them, and loads zeros into the others.
class Part {
 public:
  explicit Part(int64_t count) : count_(static_cast<int>(lesser(count, kLanes))) {}

  Lanes is_inside() const {
    return []<int... I>(std::integer_sequence<int, I...>) { return Lanes{I...}; }
    (LaneIndices{}) < count_;
  }
#ifdef __AVX512F__
  Vector load(const float* from) const { return _mm512_maskz_loadu_ps(mask(), from); }
  void store(float* to, Vector values) const { _mm512_mask_storeu_ps(to, mask(), values); }

 private:
  __mmask16 mask() const { return static_cast<__mmask16>((1U << count_) - 1); }
#else
  Vector load(const float* from) const {
    if (count_ == kLanes) return BATON_ISA::load(from);
#ifdef __AVX2__
    return _mm256_maskload_ps(from, reinterpret_cast<__m256i>(is_inside()));
#else
    return Vector{from[0], count_ > 1 ? from[1] : 0, count_ > 2 ? from[2] : 0, 0};
#endif
  }
  void store(float* to, Vector values) const {
    if (count_ == kLanes) return BATON_ISA::store(to, values);
    for (int lane = 0; lane < kLanes && lane < count_; ++lane) to[lane] = values[lane];
  }

 private:
#endif
  int count_;
};

inline Vector multiply_add(Vector a, Vector b, Vector sum) {
#ifdef __AVX512F__
  return _mm512_fmadd_ps(a, b, sum);
#elif defined(__AVX2__)
  return _mm256_fmadd_ps(a, b, sum);
#elif defined(__aarch64__)
  return vfmaq_f32(sum, a, b);
#else
  return (a * b) + sum;
#endif
}

/// Lanes of `a`, and from kLanes on of `b`, as `Choose` picks them for each lane.
template <auto Choose, int... I>
Vector shuffle(Vector a, Vector b, std::integer_sequence<int, I...> /*lanes*/) {
  return __builtin_shufflevector(a, b, Choose(I)...);
}

/// Leaves all lanes, combined in a tree, in each lane.
template <int Distance = kLanes / 2, typename Combine>
Vector fold(Vector values, const Combine& combine) {
  values = combine(values, shuffle<[](int lane) { return lane ^ Distance; }>(values, values, LaneIndices{}));
  if constexpr (Distance > 1) return fold<Distance / 2>(values, combine);
  return values;
}

}  // namespace baton::cpu::BATON_ISA
