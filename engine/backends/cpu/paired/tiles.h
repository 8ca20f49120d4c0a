// Blocks of a product in bf16 on AMX.
#pragma once

#include "baton/engine/backends/cpu/paired/block.h"

namespace baton::cpu::BATON_ISA {

/// AMX keeps the even and the odd terms apart by itself.
struct Tiles {
  static constexpr int64_t kBlockDepth = Multiplier::kLongestBf16Block;
  static constexpr bool kReadsTransposed = false;
  static int64_t fetches(int64_t depth) { return groups_of(depth); }

  static constexpr int term_in(int half) { return half; }

  Tiles() {
    alignas(64) static constexpr auto kShapes = [] {
      std::array<std::uint8_t, 64> bytes{1};
      for (int tile = 0; tile < 8; ++tile) {
        bytes[16 + (2 * tile)] = 64;  // bytes in a row
        bytes[48 + tile] = kLanes;    // rows
      }
      return bytes;
    }();
    asm volatile("ldtilecfg %0" : : "m"(kShapes));
  }
  ~Tiles() { _tile_release(); }
  Tiles(const Tiles&) = delete;
  Tiles& operator=(const Tiles&) = delete;

  /// A block that reaches over an edge of the result goes through a buffer.
  static void multiply(Block& block) {
    const int64_t rows = block.rows;
    const int64_t columns = block.columns;
    if (rows == kSide && columns == kSide) return multiply_whole(block);
    alignas(64) std::array<float, kSide * kSide> buffer;
    float* const out = std::exchange(block.out, buffer.data());
    const int64_t stride = std::exchange(block.out_stride, kSide);
    for (int64_t at = 0; block.accumulates && at < kSide * kSide; at += kLanes)
      store(&buffer[at], Part(at / kSide < rows ? columns - (at % kSide) : 0)
                             .load(out + (at / kSide * stride) + (at % kSide)));
    multiply_whole(block);
    for (int64_t at = 0; at < rows * kSide; at += kLanes)
      Part(columns - (at % kSide)).store(out + (at / kSide * stride) + (at % kSide), load(&buffer[at]));
    block.out_stride = stride;
  }

  static void multiply_whole(Block& block) {
    // The compiler does not know that tiles read and write memory.
    asm volatile("" : : : "memory");
    float* const upper = block.out;
    float* const lower = upper + (kLanes * block.out_stride);
    const auto stride = static_cast<int64_t>(block.out_stride * sizeof(float));
    if (block.accumulates) {
      _tile_loadd(0, upper, stride);
      _tile_loadd(1, upper + kLanes, stride);
      _tile_loadd(2, lower, stride);
      _tile_loadd(3, lower + kLanes, stride);
    } else {
      _tile_zero(0);
      _tile_zero(1);
      _tile_zero(2);
      _tile_zero(3);
    }
    // In registers: a tile is not loaded until all earlier stores are done.
    Block own = block;
    const int64_t groups = groups_of(own.depth);
    const int64_t end = groups * kSquare;
    const float* next = own.next_out;
    const int64_t rows = next == nullptr ? 0 : (kSide + groups - 1) / groups;
    for (int64_t at = 0; at < end; at += kSquare) {
      _tile_loadd(4, own.a + at, 64);
      _tile_stream_loadd(6, own.b + at, 64);
      _tile_dpbf16ps(0, 4, 6);
      _tile_stream_loadd(7, own.b + own.b_stride + at, 64);
      _tile_dpbf16ps(1, 4, 7);
      _tile_loadd(5, own.a + end + at, 64);
      _tile_dpbf16ps(2, 5, 6);
      _tile_dpbf16ps(3, 5, 7);
      own.fetch();
      for (const float* last = next + (rows * own.out_stride); next != last; next += own.out_stride) {
        __builtin_prefetch(next, 0, 2);
        __builtin_prefetch(next + kLanes, 0, 2);
      }
    }
    block = own;
    _tile_stored(0, upper, stride);
    _tile_stored(1, upper + kLanes, stride);
    _tile_stored(2, lower, stride);
    _tile_stored(3, lower + kLanes, stride);
    asm volatile("" : : : "memory");
  }

  static double spin() {
    constexpr int kRepeats = 10'000;
    const Tiles tiles;
    for (int repeat = 0; repeat < kRepeats; ++repeat) {
      _tile_dpbf16ps(0, 4, 6);
      _tile_dpbf16ps(1, 4, 7);
      _tile_dpbf16ps(2, 5, 6);
      _tile_dpbf16ps(3, 5, 7);
    }
    return 2.0 * kSide * kSide * kGroup * kRepeats;
  }
};

}  // namespace baton::cpu::BATON_ISA
