// Dot products of bytes, four to a lane, on the instruction set that this file is compiled for. No level is
// -128, so nothing saturates and all of them are exact.
#pragma once

#include "baton/engine/backends/cpu/narrow_routines.h"
#include "baton/engine/backends/cpu/wide/vector.h"

namespace baton::cpu::BATON_ISA {

template <typename T>
T read(const void* from) {
  T value;
  __builtin_memcpy(&value, from, sizeof(value));
  return value;
}

inline float half_at(const std::byte* from) {
#ifdef __F16C__
  return _cvtsh_ss(read<std::uint16_t>(from));
#elif defined(__aarch64__)
  return read<__fp16>(from);
#else
  const std::uint32_t bits = read<std::uint16_t>(from);
  const std::uint32_t size = bits & 0x7fffU;
  const std::uint32_t wide = (size << 13U) + ((size >= 0x7c00U ? 224U : 112U) << 23U);
  const float value = size < 0x400U ? static_cast<float>(size) * 0x1p-24F : read<float>(&wide);
  return bits == size ? value : -value;
#endif
}

/// Four levels of a weight in each lane, made ready for many products.
class Quads {
 public:
  Quads() = default;

#ifdef __AVX512VNNI__
  explicit Quads(Lanes levels) : raised_(reinterpret_cast<__m512i>(levels) ^ _mm512_set1_epi8(-128)) {}
  static Lanes first_sum(const ByteBlock& block) { return Lanes{} + block.offset; }
  Lanes add_products(Lanes sum, Lanes other) const {
    return reinterpret_cast<Lanes>(
        _mm512_dpbusd_epi32(reinterpret_cast<__m512i>(sum), raised_, reinterpret_cast<__m512i>(other)));
  }

 private:
  __m512i raised_;
#elif defined(__AVX2__)
  // One factor must be unsigned, so the weight's sign moves to the other.
  explicit Quads(Lanes levels)
      : levels_(reinterpret_cast<__m256i>(levels)), sizes_(_mm256_abs_epi8(levels_)) {}
  static Lanes first_sum(const ByteBlock& /*block*/) { return Lanes{}; }
  Lanes add_products(Lanes sum, Lanes other) const {
    const __m256i pairs =
        _mm256_maddubs_epi16(sizes_, _mm256_sign_epi8(reinterpret_cast<__m256i>(other), levels_));
    sum += reinterpret_cast<Lanes>(_mm256_madd_epi16(pairs, _mm256_set1_epi16(1)));
    // Otherwise the compiler puts the additions off, and spills what they wait for.
    asm("" : "+x"(sum));
    return sum;
  }

 private:
  __m256i levels_;
  __m256i sizes_;
#else
  explicit Quads(Lanes levels) : levels_(levels) {}
  static Lanes first_sum(const ByteBlock& /*block*/) { return Lanes{}; }
  Lanes add_products(Lanes sum, Lanes other) const {
#ifdef __aarch64__
    const auto a = reinterpret_cast<int8x16_t>(levels_);
    const auto b = reinterpret_cast<int8x16_t>(other);
#ifdef __ARM_FEATURE_DOTPROD
    return vdotq_s32(sum, a, b);
#else
    return vpadalq_s16(sum, vpaddq_s16(vmull_s8(vget_low_s8(a), vget_low_s8(b)), vmull_high_s8(a, b)));
#endif
#else
    for (int byte = 0; byte < 4; ++byte) {
      const auto level = [=](Lanes quads) {
        return reinterpret_cast<Lanes>(reinterpret_cast<Bits>(quads) << (24 - (8 * byte))) >> 24;
      };
      sum += level(levels_) * level(other);
    }
    return sum;
#endif
  }

 private:
  Lanes levels_;
#endif
};

}  // namespace baton::cpu::BATON_ISA
