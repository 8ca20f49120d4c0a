// The sizes of the tiles in which attention goes through shared memory. The host launches by them too.
#pragma once

namespace baton::gpu {

struct AttentionTiles {
  static constexpr int kThreads = 128;
  /// A block keeps so many queries or keys, 16 for each warp, and goes through the others a step at a time.
  static constexpr int kOwnRows = 64;
  /// For a larger one, the sums would not fit the registers.
  static constexpr int kLargestHead = 128;

  /// Tensor cores take 16 values of a row at a time.
  static constexpr int padded(int length) { return (length + 15) / 16 * 16; }
  /// With 16 bytes more, the rows that a warp reads together lie in different banks.
  constexpr int stride(int length) const { return padded(length) + (16 / element_bytes); }
  /// Fewer for large heads, so that all fits the 99 KiB that most GPUs have.
  constexpr int step_rows() const {
    if (size <= 64 && width <= 64) return 64;
    return element_bytes == 2 ? 32 : 16;
  }
  constexpr int pair_bytes(int rows) const { return rows * (stride(size) + stride(width)) * element_bytes; }

  constexpr int forward_bytes() const {
    return (kOwnRows * stride(size) * element_bytes) + pair_bytes(step_rows());
  }
  /// With three floats for each query of a step.
  constexpr int backward_bytes() const {
    return pair_bytes(kOwnRows) + pair_bytes(step_rows()) + (step_rows() * 12);
  }

  /// Of a query or a key.
  int size;
  /// Of a value.
  int width;
  int element_bytes;
};

}  // namespace baton::gpu
