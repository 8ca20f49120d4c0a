// The inner loops for weights in their stored types: widening them, and multiplying in integers. As in
// routines.h they are compiled once for each instruction set, from narrow/, and every copy gives the same
// bits.
#pragma once

#include <cstddef>
#include <cstdint>

namespace baton::cpu {

/// The values that share a scale, in a quantised weight and in a factor that is rounded to bytes.
inline constexpr std::int64_t kIntegerBlock = 32;

/// Floats as a tensor stores them.
struct StoredRun {
  enum class Type : std::uint8_t { f32, bf16, f16, q8, q4 };

  Type type = Type::f32;
  const std::byte* data = nullptr;
  /// The place of the first one that is meant, which may lie within a block.
  std::int64_t first = 0;
};

/// A block of a product's first factor: each value is its level times the scale.
struct ByteBlock {
  std::int8_t levels[kIntegerBlock];  // NOLINT(modernize-avoid-c-arrays): this header has no inline code.
  float scale;
  /// The sum of the levels, times -128. Instructions that take one factor unsigned start from it.
  std::int32_t offset;
};

/// A part of a product's second factor, in a row-major weight.
struct WeightSlab {
  /// A slab has at most so many columns, and its panels take kPackedBlockBytes for each block of the depth.
  static constexpr std::int64_t kColumns = 64;
  static constexpr std::int64_t kPackedBlockBytes = kColumns * (kIntegerBlock + 4);

  StoredRun corner;
  std::int64_t stride = 0;
  /// The weight has a row for each of the product's columns.
  bool is_transposed = false;
  std::int64_t depth = 0;
  std::int64_t columns = 0;
};

struct IntegerProduct {
  std::int64_t rows;
  std::int64_t columns;
  std::int64_t depth_blocks;
  const ByteBlock* a;
  std::int64_t a_stride;
  const std::byte* panels;
  float* out;
  std::int64_t out_stride;
  bool accumulate;
};

/// Within a block the levels' products are summed in integers, which is exact. Each such sum, times the
/// product of the two scales, joins the result in one fused multiply-add, in the order of the blocks.
struct NarrowRoutines {
  void (*widen)(StoredRun from, std::int64_t count, float* out);
  /// The last block is filled up with zeros.
  void (*round_to_bytes)(const float* values, std::int64_t count, ByteBlock* out);
  /// Quantised blocks that lie along the depth are taken as they are. Any other weights are rounded to bytes
  /// in such blocks.
  void (*pack)(const WeightSlab& slab, std::byte* panels);
  void (*multiply)(const IntegerProduct& product);
  /// One row times rows of whole quantised blocks, with no packing. Here a block has eight sums of four
  /// terms, each of which joins a sum of its own. Those are added in a tree at the end.
  void (*multiply_row)(const ByteBlock* a, std::int64_t depth_blocks, StoredRun weights, std::int64_t columns,
                       float* out);
};

extern const NarrowRoutines kBaselineNarrowRoutines;
extern const NarrowRoutines kAvx2NarrowRoutines;
/// With the instructions for dot products of bytes: AVX-512's VNNI, or those of ARMv8.2.
extern const NarrowRoutines kDotNarrowRoutines;

}  // namespace baton::cpu
