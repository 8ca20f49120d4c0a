// The words of base/philox.h, many blocks at once. Random123 has no vector form of Philox, and one block at a
// time took a quarter of a transformer's step with dropout. A test compares the two.
#include "baton/engine/backends/cpu/wide/vector.h"

namespace baton::cpu::BATON_ISA {
namespace {

/// Each lane has a word of one block in its low half. The high half may hold anything.
using Words = std::uint64_t __attribute__((vector_size(sizeof(Vector))));
constexpr int kBlocksEach = kLanes / 2;
using BlockIndices = std::make_integer_sequence<int, kBlocksEach>;
/// So many vectors hide each other's latency.
constexpr int kTogether = 2;
static_assert(RandomBlocks::kMultiple % (kTogether * kBlocksEach) == 0);

Words whole_product(Words words, std::uint32_t factor) {
  const Words factors = Words{} + factor;
#ifdef __AVX512F__
  return reinterpret_cast<Words>(
      _mm512_mul_epu32(reinterpret_cast<__m512i>(words), reinterpret_cast<__m512i>(factors)));
#elif defined(__AVX2__)
  return reinterpret_cast<Words>(
      _mm256_mul_epu32(reinterpret_cast<__m256i>(words), reinterpret_cast<__m256i>(factors)));
#else
  return (words & UINT32_MAX) * factors;
#endif
}

/// Lanes of `a` and `b` in turn, from this lane of each on.
template <int First, int... I>
Words interleave(Words a, Words b, std::integer_sequence<int, I...> /*lanes*/) {
  return __builtin_shufflevector(a, b, (First + (I / 2) + (I % 2 * kBlocksEach))...);
}

struct Blocks {
  void mix(std::uint32_t key_low, std::uint32_t key_high) {
    const Words first = whole_product(words[0], 0xd2511f53U);
    const Words second = whole_product(words[2], 0xcd9e8d57U);
    words = {(second >> 32U) ^ words[1] ^ key_low, second, (first >> 32U) ^ words[3] ^ key_high, first};
  }

  void write(std::uint32_t* out) const {
    const Words front = (words[0] & UINT32_MAX) | (words[1] << 32U);
    const Words back = (words[2] & UINT32_MAX) | (words[3] << 32U);
    const Words low = interleave<0>(front, back, BlockIndices{});
    const Words high = interleave<kBlocksEach / 2>(front, back, BlockIndices{});
    __builtin_memcpy(out, &low, sizeof(low));
    __builtin_memcpy(out + kLanes, &high, sizeof(high));
  }

  std::array<Words, 4> words;
};

}  // namespace

[[gnu::flatten]] void draw_blocks(const RandomBlocks& task) {
  constexpr std::uint32_t kRounds = 10;
  const auto [key, round, first, count, out] = task;
  Words indices = []<int... I>(std::integer_sequence<int, I...>) { return Words{I...}; }
  (BlockIndices{}) + first;
  for (int64_t done = 0; done < count; done += int64_t{kTogether} * kBlocksEach) {
    std::array<Blocks, kTogether> all;
    BATON_UNROLL
    for (int i = 0; i < kTogether; ++i, indices += kBlocksEach)
      all[i].words = {indices, indices >> 32U, Words{} + round, Words{} + (round >> 32U)};
    BATON_UNROLL
    for (std::uint32_t turn = 0; turn < kRounds; ++turn) {
      BATON_UNROLL
      for (int i = 0; i < kTogether; ++i)
        all[i].mix(static_cast<std::uint32_t>(key) + (turn * 0x9e3779b9U),
                   static_cast<std::uint32_t>(key >> 32U) + (turn * 0xbb67ae85U));
    }
    BATON_UNROLL
    for (int i = 0; i < kTogether; ++i) all[i].write(out + (4 * (done + (int64_t{i} * kBlocksEach))));
  }
}

}  // namespace baton::cpu::BATON_ISA
