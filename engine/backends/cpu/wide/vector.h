// The widest vector of floats that this file is compiled for. Only the few operations here differ between
// instruction sets.
#pragma once

#include <array>
#include <utility>

#ifdef __AVX2__
#include <immintrin.h>
#elif defined(__SSE2__)
#include <emmintrin.h>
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

inline constexpr bool kHasMaskRegisters = kLanes == 16;

using Vector = float __attribute__((vector_size(kLanes * sizeof(float))));
using Lanes = std::int32_t __attribute__((vector_size(kLanes * sizeof(float))));
using Bits = std::uint32_t __attribute__((vector_size(kLanes * sizeof(float))));
using LaneIndices = std::make_integer_sequence<int, kLanes>;

inline int64_t lesser(int64_t a, int64_t b) { return a < b ? a : b; }

inline int64_t greater(int64_t a, int64_t b) { return a > b ? a : b; }
inline int64_t round_up(int64_t count, int64_t multiple) {
  return (count + multiple - 1) / multiple * multiple;
}
/// The size of about equal parts, of which none is over `most`. That must be a `multiple` too.
inline int64_t even_part(int64_t total, int64_t most, int64_t multiple) {
  const int64_t parts = (total + most - 1) / most;
  return round_up((total + parts - 1) / parts, multiple);
}

/// In a line of the cache.
inline constexpr int kLineFloats = 16;

/// Into the first cache, or with 2 into the second.
template <int Floats, int Locality = 3>
[[gnu::always_inline]] inline void prefetch(const float* from) {
  BATON_UNROLL
  for (int at = 0; at < Floats; at += kLineFloats) __builtin_prefetch(from + at, 0, Locality);
}

/// Keeps the compiler from working out ahead what follows from a value, which it would then have to spill.
inline int64_t opaque(int64_t value) {
  asm volatile("" : "+r"(value));
  return value;
}

/// Keeps the compiler from loading a value anew for each instruction that reads it.
inline Vector in_register(Vector value) {
#ifdef __AVX2__
  asm("" : "+v"(value));
#endif
  return value;
}

inline Vector broadcast(float value) { return value - Vector{}; }
inline Vector spread(const float* from) { return broadcast(*from); }

inline Vector load(const float* from) {
  Vector values;
  __builtin_memcpy(&values, from, sizeof(values));
  return values;
}

inline void store(float* to, Vector values) { __builtin_memcpy(to, &values, sizeof(values)); }

/// The first `count` lanes of a vector. It touches no memory beyond them, and loads zeros into the others.
class Part {
 public:
  explicit Part(int64_t count) : count_(static_cast<int>(greater(0, lesser(count, kLanes)))) {}

  bool is_whole() const { return count_ == kLanes; }
  Lanes is_inside() const {
    return []<int... I>(std::integer_sequence<int, I...>) { return Lanes{I...}; }
    (LaneIndices{}) < count_;
  }
#ifdef __AVX512F__
  // Only where it must be through a mask, since AMD's processors do not fetch ahead of such accesses.
  Vector load(const float* from) const {
    return is_whole() ? BATON_ISA::load(from) : _mm512_maskz_loadu_ps(mask(), from);
  }
  void store(float* to, Vector values) const {
    if (is_whole()) return BATON_ISA::store(to, values);
    _mm512_mask_storeu_ps(to, mask(), values);
  }

 private:
  __mmask16 mask() const { return static_cast<__mmask16>((1U << count_) - 1); }
#else
  Vector load(const float* from) const {
    if (count_ == kLanes) return BATON_ISA::load(from);
#ifdef __AVX2__
    return _mm256_maskload_ps(from, reinterpret_cast<__m256i>(is_inside()));
#else
    return Vector{count_ > 0 ? from[0] : 0, count_ > 1 ? from[1] : 0, count_ > 2 ? from[2] : 0, 0};
#endif
  }
  void store(float* to, Vector values) const {
    if (count_ == kLanes) return BATON_ISA::store(to, values);
    // In pieces, since a masked store is very slow on some processors.
    int done = 0;
    BATON_UNROLL
    for (int piece = kLanes / 2; piece > 0; piece /= 2) {
      if ((count_ & piece) == 0) continue;
      __builtin_memcpy(to + done, reinterpret_cast<const float*>(&values) + done, piece * sizeof(float));
      done += piece;
    }
  }

 private:
#endif
  int count_;
};

[[gnu::noinline, gnu::cold]] inline Vector multiply_add_by_lanes(Vector a, Vector b, Vector sum) {
  for (int lane = 0; lane < kLanes; ++lane) sum[lane] = __builtin_fmaf(a[lane], b[lane], sum[lane]);
  return sum;
}

/// With a single rounding, also where the processor has no such instruction.
inline Vector multiply_add(Vector a, Vector b, Vector sum) {
#ifdef __AVX512F__
  return _mm512_fmadd_ps(a, b, sum);
#elif defined(__AVX2__)
  return _mm256_fmadd_ps(a, b, sum);
#elif defined(__aarch64__)
  return vfmaq_f32(sum, a, b);
#elif defined(__wasm_relaxed_simd__)
  // It need not be fused, so the page takes this build only where it has found that it is.
  return __builtin_wasm_relaxed_madd_f32x4(a, b, sum);
#elif defined(__SSE2__)
  // The product is exact in double precision. Rounding the sum twice can only go wrong if the first result
  // lies halfway between two floats, or if the second is denormal.
  const auto in_double = [](Vector x, Vector y, Vector z) {
    return (_mm_cvtps_pd(x) * _mm_cvtps_pd(y)) + _mm_cvtps_pd(z);
  };
  const __m128d low = in_double(a, b, sum);
  const __m128d high = in_double(_mm_movehl_ps(a, a), _mm_movehl_ps(b, b), _mm_movehl_ps(sum, sum));
  const auto tails = reinterpret_cast<Bits>(_mm_shuffle_ps(_mm_castpd_ps(low), _mm_castpd_ps(high), 0x88));
  const Vector result = _mm_movelh_ps(_mm_cvtpd_ps(low), _mm_cvtpd_ps(high));
  const auto heads =
      reinterpret_cast<Lanes>(_mm_shuffle_ps(_mm_castpd_ps(low), _mm_castpd_ps(high), 0xdd)) & 0x7fffffff;
  const Lanes is_doubtful = ((tails << 3U) == 0x80000000U) | ((heads > 0) & (heads < 0x38100000));
  return _mm_movemask_ps(reinterpret_cast<Vector>(is_doubtful)) == 0 ? result
                                                                     : multiply_add_by_lanes(a, b, sum);
#else
  return multiply_add_by_lanes(a, b, sum);
#endif
}

/// The same. Where every register is taken, a compiler that is free to move the sum spills others.
inline void multiply_into(Vector& sum, Vector a, Vector b) {
#if defined(__AVX2__) && !defined(__AVX512F__)
  Vector own = sum;
  asm volatile("vfmadd231ps %2, %1, %0" : "+x"(own) : "x"(a), "x"(b));
  sum = own;
#else
  sum = multiply_add(a, b, sum);
#endif
}

/// As round_to_bf16() of narrow_floats.h, for each lane.
inline Vector round_to_bf16(Vector values) {
  const auto bits = reinterpret_cast<Bits>(values);
  const auto size = reinterpret_cast<Lanes>(bits & 0x7fffffffU);
  const Bits rounded = size > 0x7f800000 ? bits | 0x400000U : bits + 0x7fffU + ((bits >> 16U) & 1U);
  return size < 0x237f8000 ? Vector{} : reinterpret_cast<Vector>(rounded & 0xffff0000U);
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

/// The first halves of two vectors, lane by lane in turn.
inline Vector interleave_low(Vector a, Vector b) {
  return shuffle<[](int lane) { return (lane / 2) + (lane % 2 * kLanes); }>(a, b, LaneIndices{});
}
inline Vector interleave_high(Vector a, Vector b) {
  return shuffle<[](int lane) { return ((lane + kLanes) / 2) + (lane % 2 * kLanes); }>(a, b, LaneIndices{});
}

using Square = std::array<Vector, kLanes>;

[[gnu::always_inline]] inline void transpose_square(Square& lines) {
#if defined(__AVX2__) && !defined(__AVX512F__)
  // Here only whole halves cross a vector's middle cheaply. So each half transposes four by four.
  Square twos;
  Square fours;
  BATON_UNROLL
  for (int i = 0; i < kLanes; i += 2) {
    twos[i] = _mm256_unpacklo_ps(lines[i], lines[i + 1]);
    twos[i + 1] = _mm256_unpackhi_ps(lines[i], lines[i + 1]);
  }
  BATON_UNROLL
  for (const int i : {0, 1, 4, 5}) {
    fours[i + (i % 2)] = _mm256_shuffle_ps(twos[i], twos[i + 2], 0x44);
    fours[i + (i % 2) + 1] = _mm256_shuffle_ps(twos[i], twos[i + 2], 0xee);
  }
  BATON_UNROLL
  for (int i = 0; i < kLanes / 2; ++i) {
    lines[i] = _mm256_permute2f128_ps(fours[i], fours[i + 4], 0x20);
    lines[i + 4] = _mm256_permute2f128_ps(fours[i], fours[i + 4], 0x31);
  }
#else
  // Interleaving the two halves, once for each bit of a lane's number, transposes the square.
  BATON_UNROLL
  for (int round = 0; round < __builtin_ctz(kLanes); ++round) {
    const Square old = lines;
    BATON_UNROLL
    for (int i = 0; i < kLanes / 2; ++i) {
      lines[2 * i] = interleave_low(old[i], old[i + (kLanes / 2)]);
      lines[(2 * i) + 1] = interleave_high(old[i], old[i + (kLanes / 2)]);
    }
  }
#endif
}

/// The transpose of a whole square in memory.
[[gnu::always_inline]] inline Square load_transposed(const float* from, int64_t stride) {
  Square lines;
#if defined(__AVX2__) && !defined(__AVX512F__)
  // Loading halves into place spares a third of the shuffles, which compete with multiply-adds.
  BATON_UNROLL
  for (int left = 0; left < kLanes; left += 4) {
    std::array<Vector, 4> rows;
    BATON_UNROLL
    for (int i = 0; i < 4; ++i)
      rows[i] = _mm256_loadu2_m128(from + ((i + 4) * stride) + left, from + (i * stride) + left);
    const std::array<Vector, 4> twos = {
        _mm256_unpacklo_ps(rows[0], rows[1]), _mm256_unpacklo_ps(rows[2], rows[3]),
        _mm256_unpackhi_ps(rows[0], rows[1]), _mm256_unpackhi_ps(rows[2], rows[3])};
    BATON_UNROLL
    for (int i = 0; i < 4; i += 2) {
      lines[left + i] = _mm256_shuffle_ps(twos[i], twos[i + 1], 0x44);
      lines[left + i + 1] = _mm256_shuffle_ps(twos[i], twos[i + 1], 0xee);
    }
  }
#else
  BATON_UNROLL
  for (int i = 0; i < kLanes; ++i) lines[i] = load(from + (i * stride));
  transpose_square(lines);
#endif
  return lines;
}

inline MatrixView from_row(MatrixView a, int64_t row) {
  return {a.data + (row * (a.transposed ? 1 : a.stride)), a.stride, a.transposed};
}

/// At most so many rows of a product's first factor. After the last one, it goes on in the next product.
inline Region rows_from(const PanelProduct& product, int64_t first, int64_t most) {
  const MatrixView a = product.a;
  const float* data = first < product.rows ? from_row(a, first).data : product.next_a;
  const int64_t rows = lesser(most, first < product.rows ? product.rows - first : product.rows);
  return {data, a.transposed ? product.depth : rows, a.transposed ? rows : product.depth, a.stride};
}

/// Fetches memory for the work that follows, a few lines at each turn of an inner loop. Many at once would
/// stall the loop until the first of them had arrived.
class Lookahead {
 public:
  Lookahead() = default;
  Lookahead(const Region& region, int64_t turns)
      : run_(region.data), runs_(region.runs), length_(region.length), stride_(region.stride) {
    if (length_ == stride_) length_ *= std::exchange(runs_, runs_ > 0 ? 1 : 0);
    lines_ = ((runs_ * ((length_ + kLineFloats - 1) / kLineFloats)) + turns - 1) / turns;
  }

  [[gnu::always_inline]] void fetch() {
    for (int64_t line = 0; line < lines_ && runs_ > 0; ++line) {
      __builtin_prefetch(run_ + at_, 0, 2);
      at_ += kLineFloats;
      if (at_ < length_) continue;
      at_ = 0;
      run_ += stride_;
      --runs_;
    }
  }

 private:
  const float* run_ = nullptr;
  int64_t runs_ = 0;
  int64_t length_ = 0;
  int64_t stride_ = 0;
  int64_t lines_ = 0;
  int64_t at_ = 0;
};

}  // namespace baton::cpu::BATON_ISA
