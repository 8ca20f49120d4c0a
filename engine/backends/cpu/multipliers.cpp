#include "baton/engine/backends/cpu/multipliers.h"

#include <cmath>
#include <vector>

#include "baton/engine/backends/cpu/cpu_backend.h"
#include "baton/engine/backends/cpu/packed_matrix.h"
#include "baton/engine/base/random.h"
#include "baton/engine/platform/system.h"

namespace baton::cpu {
namespace {

#ifdef BATON_X86
/// A product whose terms differ so much in size that any other order of its sums would show.
std::vector<float> trial_product(const Multiplier& multiplier) {
  constexpr int64_t kSide = 32;
  constexpr int64_t kDepth = 96;
  const RandomStream stream(0, "bf16 trial");
  std::vector<float> factors(2 * kSide * kDepth);
  for (size_t i = 0; i < factors.size(); ++i)
    factors[i] = static_cast<float>(std::ldexp(stream.uniform(i) - 0.5, static_cast<int>(i % 13)));
  std::vector<float> packed(PackedMatrix::most_floats(kDepth, kSide));
  std::vector<float> scratch(PanelProduct::kScratchFloats);
  std::vector<float> result(kSide * kSide);
  const PackedMatrix layout(multiplier, kDepth, kSide);
  layout.pack({factors.data(), kSide}, packed.data());
  layout.multiply({&factors[kSide * kDepth], kDepth}, kSide, packed.data(), {0, kSide},
                  {result.data(), kSide}, scratch.data());
  return result;
}

bool gives_the_same_bits(const Multiplier& multiplier) {
  return trial_product(multiplier) == trial_product(kAvx512Routines.bf16);
}

bool has_tiles() {
  static const bool works = request_matrix_tiles() && gives_the_same_bits(kTileMultiplier);
  return works;
}

bool has_dots() {
  static const bool works = gives_the_same_bits(kDotMultiplier);
  return works;
}
#endif

[[maybe_unused]] std::vector<float> trial_product(const NarrowRoutines& routines) {
  constexpr int64_t kRows = 7;
  constexpr int64_t kColumns = 53;
  constexpr int64_t kBlocks = 3;
  constexpr int64_t kDepth = (kBlocks * kIntegerBlock) - 5;
  const RandomStream stream(0, "integer trial");
  std::vector<float> factors(kColumns * kDepth);
  for (size_t i = 0; i < factors.size(); ++i) factors[i] = static_cast<float>(stream.uniform(i) - 0.5);
  std::vector<ByteBlock> rounded(kRows * kBlocks);
  for (int64_t row = 0; row < kRows; ++row)
    routines.round_to_bytes(&factors[row * kDepth], kDepth, &rounded[row * kBlocks]);
  const Tensor panels({DType::u8, {kBlocks * WeightSlab::kPackedBlockBytes}});
  routines.pack({.corner = {.data = reinterpret_cast<const std::byte*>(factors.data())},
                 .stride = kColumns,
                 .depth = kDepth,
                 .columns = kColumns},
                panels.data());
  std::vector<float> result(kRows * kColumns);
  routines.multiply(
      {kRows, kColumns, kBlocks, rounded.data(), kBlocks, panels.data(), result.data(), kColumns, false});
  return result;
}

}  // namespace

const NarrowRoutines& narrow_routines_for([[maybe_unused]] Isa widest) {
#if defined(BATON_X86) || defined(__aarch64__)
  if (has_byte_dots(widest)) {
    static const bool works = trial_product(kDotNarrowRoutines) == trial_product(kBaselineNarrowRoutines);
    if (works) return kDotNarrowRoutines;
  }
#endif
#ifdef BATON_X86
  if (widest >= Isa::avx2) return kAvx2NarrowRoutines;
#endif
  return kBaselineNarrowRoutines;
}

const Routines& routines_for([[maybe_unused]] Isa widest) {
#ifdef BATON_X86
  if (widest >= Isa::avx512) return kAvx512Routines;
  if (widest == Isa::avx2) return kAvx2Routines;
#endif
  return kBaselineRoutines;
}

const Multiplier& bf16_multiplier(Isa widest) {
#ifdef BATON_X86
  if (widest >= Isa::amx && has_tiles()) return kTileMultiplier;
  if (widest >= Isa::avx512_bf16 && has_dots()) return kDotMultiplier;
#endif
  return routines_for(widest).bf16;
}

double measure_peak(Precision precision) {
  const Multiplier& multiplier =
      precision == Precision::bf16 ? bf16_multiplier(isa()) : routines_for(isa()).float32;
  constexpr double kBudgetMs = 100;
  double best = 0;
  for (const double start_ms = monotonic_ms(); monotonic_ms() - start_ms < kBudgetMs;) {
    const double before_ms = monotonic_ms();
    const double operations = multiplier.spin();
    best = std::max(best, operations * 1000 / (monotonic_ms() - before_ms));
  }
  return best;
}

}  // namespace baton::cpu
