// The arithmetic of the dense link codecs and of bf16, which every back end shares.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>
#include "baton/engine/base/portable.h"

namespace baton {

/// The first bytes of a packed tensor hold its kind.
inline constexpr std::size_t kPackedHeaderBytes = 4;
/// The values that share one scale in int8.
inline constexpr std::int64_t kInt8Block = 64;

/// As integers these order like the magnitudes, with infinity and NaN on top.
BATON_PORTABLE inline std::uint32_t magnitude_bits(float value) {
  return std::bit_cast<std::uint32_t>(value) & 0x7fffffffU;
}

/// Both round to the nearest, and ties to even.
BATON_PORTABLE inline std::uint16_t to_bf16(float value) {
  const auto bits = std::bit_cast<std::uint32_t>(value);
  return (magnitude_bits(value) > 0x7f800000U ? bits | 0x400000U : bits + 0x7fffU + ((bits >> 16U) & 1U)) >>
         16U;
}

BATON_PORTABLE inline std::uint16_t to_fp16(float value) {
  const std::uint32_t size = magnitude_bits(value);
  // Adding a half leaves the multiples of the least fp16 in the lowest bits, rounded.
  const std::uint32_t small = std::bit_cast<std::uint32_t>(std::bit_cast<float>(size) + 0.5F) - 0x3f000000U;
  const std::uint32_t normal = (size - (112U << 23U) + 0xfffU + ((size >> 13U) & 1U)) >> 13U;
  const std::uint32_t beyond = size > 0x7f800000U ? 0x7e00U : 0x7c00U;
  return ((std::bit_cast<std::uint32_t>(value) >> 16U) & 0x8000U) |
         (size >= (143U << 23U) ? beyond : (size < (113U << 23U) ? small : normal));
}

BATON_PORTABLE inline float from_bf16(std::uint16_t bits) {
  return std::bit_cast<float>(std::uint32_t{bits} << 16U);
}

/// A factor of a product in bf16. Under 2^-56 it becomes zero, so that no sum of products is ever denormal,
/// which the processors' own instructions would flush.
BATON_PORTABLE inline float round_to_bf16(float value) {
  const auto bits = std::bit_cast<std::uint32_t>(value);
  const std::uint32_t rounded =
      magnitude_bits(value) > 0x7f800000U ? bits | 0x400000U : bits + 0x7fffU + ((bits >> 16U) & 1U);
  return std::bit_cast<float>(magnitude_bits(value) < 0x237f8000U ? 0 : rounded & 0xffff0000U);
}

/// The same in 16 bits. In a vectorised loop it is faster to make every choice before the lanes shrink.
BATON_PORTABLE inline std::uint16_t narrow_factor(float value) {
  return static_cast<std::uint16_t>(std::bit_cast<std::uint32_t>(round_to_bf16(value)) >> 16U);
}

/// Zero in place of a value under 2^-80. What decays step by step would otherwise become denormal, which is
/// slow on many processors.
BATON_PORTABLE inline float flushed(float value) { return std::fabs(value) < 0x1p-80F ? 0 : value; }

BATON_PORTABLE inline float from_fp16(std::uint16_t bits) {
  const std::uint32_t size = bits & 0x7fffU;
  const float value = size < 0x400U
                          ? static_cast<float>(size) * 0x1p-24F
                          : std::bit_cast<float>((size << 13U) + ((size >= 0x7c00U ? 224U : 112U) << 23U));
  return (bits & 0x8000U) != 0 ? -value : value;
}

/// A block of a quantised weight has its scale in fp16, and then its levels. narrow_weights.h has the layout.
inline constexpr std::int64_t kQuantizedBlock = 32;
inline constexpr std::int64_t kQ8BlockBytes = 2 + kQuantizedBlock;
inline constexpr std::int64_t kQ4BlockBytes = 2 + (kQuantizedBlock / 2);

BATON_PORTABLE inline float block_scale(const std::uint8_t* block) {
  return from_fp16(static_cast<std::uint16_t>(block[0] | (block[1] << 8U)));
}

/// These give the value at one place of a block.
BATON_PORTABLE inline float from_q8(const std::uint8_t* block, unsigned place) {
  return block_scale(block) * static_cast<float>(static_cast<std::int8_t>(block[2 + place]));
}

BATON_PORTABLE inline float from_q4(const std::uint8_t* block, unsigned place) {
  return block_scale(block) * (static_cast<float>((block[2 + (place % 16)] >> (place / 16 * 4)) & 15U) - 8);
}

/// One block of int8, and its scale, which is not finite if a value is not.
BATON_PORTABLE inline float quantize(const float* values, std::int64_t count, std::int8_t* bytes) {
  std::uint32_t largest = 0;
  for (std::int64_t i = 0; i < count; ++i)
    largest = magnitude_bits(values[i]) > largest ? magnitude_bits(values[i]) : largest;
  const float scale = std::bit_cast<float>(largest) / 127;
  if (magnitude_bits(scale) < 0x800000U || magnitude_bits(scale) >= 0x7f800000U) {
    for (std::int64_t i = 0; i < count; ++i) bytes[i] = 0;
    return scale;
  }
  const float inverse = 1 / scale;
  for (std::int64_t i = 0; i < count; ++i)
    bytes[i] = static_cast<std::int8_t>((values[i] * inverse) + std::copysign(0.5F, values[i]));
  return scale;
}

}  // namespace baton
