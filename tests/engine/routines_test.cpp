// The inner loops by themselves, for each instruction set that this processor runs.
#include <cmath>
#include "baton/engine/backends/cpu/multipliers.h"
#include "baton/engine/backends/cpu/packed_matrix.h"
#include "baton/engine/backends/cpu/random_words.h"
#include "baton/engine/formats/narrow_floats.h"
#include "support/checks.h"

namespace baton::test {
namespace {

std::vector<const cpu::Routines*> all_routines() {
  std::vector<const cpu::Routines*> all;
  for (int level = 0; level <= static_cast<int>(std::min(cpu::isa(), cpu::Isa::avx512)); ++level)
    all.push_back(&cpu::routines_for(static_cast<cpu::Isa>(level)));
  return all;
}

float element(cpu::MatrixView matrix, int64_t row, int64_t column) {
  return round_to_bf16(*cpu::corner(matrix, row, column).data);
}

/// As the manual defines it: in each 32 terms an even and an odd chain, whose sum joins the total.
float defined_sum(cpu::MatrixView a, cpu::MatrixView b, int64_t row, int64_t column, int64_t depth,
                  float total) {
  for (int64_t first = 0; first < depth; first += 32) {
    std::array<float, 2> chains{};
    for (int64_t term = first; term < std::min(depth, first + 32); ++term)
      chains[term % 2] += element(a, row, term) * element(b, term, column);
    total += chains[0] + chains[1];
  }
  return total;
}

// Attention uses only the first rows of its packed values, and those after them may hold anything.
TEST(Routines, AProductInBf16HasTheDefinedBitsAndIgnoresWhatIsPackedBeyondItsDepth) {
  constexpr int64_t kRows = 61;
  constexpr int64_t kColumns = 43;
  constexpr int64_t kPacked = 101;
  const Tensor first = random_floats({kRows * kPacked}, "a");
  const Tensor before = random_floats({kRows, kColumns}, "before");
  for (const int64_t depth : {1, 2, 31, 32, 33, 64, 99, 101}) {
    for (const int flags : {0, 1, 2, 3, 4, 7}) {
      const bool accumulates = flags >= 4;
      const Tensor second = random_floats({kPacked * kColumns}, "b");
      const bool swaps_a = flags % 2 == 1;
      const bool swaps_b = flags % 4 >= 2;
      const cpu::MatrixView a{first.values<float>().data(), swaps_a ? kRows : kPacked, swaps_a};
      const cpu::MatrixView b{second.values<float>().data(), swaps_b ? kPacked : kColumns, swaps_b};
      for (int64_t at = depth * kColumns; at < second.elements(); ++at)
        second.values<float>()[cpu::corner(b, at / kColumns, at % kColumns).data - b.data] = NAN;
      const Tensor expected = before.clone();
      for (int64_t at = 0; at < expected.elements(); ++at) {
        float& total = expected.values<float>()[at];
        total = defined_sum(a, b, at / kColumns, at % kColumns, depth, accumulates ? total : 0);
      }
      for (const cpu::Routines* routines : all_routines()) {
        const cpu::PackedMatrix layout(routines->bf16, kPacked, kColumns);
        std::vector<float> packed(cpu::PackedMatrix::most_floats(kPacked, kColumns), NAN);
        std::vector<float> scratch(cpu::PanelProduct::kScratchFloats, NAN);
        const Tensor result = before.clone();
        layout.pack(b, packed.data());
        layout.multiply(a, kRows, packed.data(), {0, kColumns},
                        {result.values<float>().data(), kColumns, accumulates}, scratch.data(), depth);
        EXPECT_TRUE(same_bits({{"y", result}}, {{"y", expected}})) << "depth " << depth << ", case " << flags;
      }
    }
  }
}

// Thin, ragged and whole, with and without gaps, and with lines that would crowd into one set of the cache.
TEST(Routines, ATranspositionWritesItsResultAndNothingElse) {
  const Tensor source = random_floats({80, 512}, "source");
  const std::span<const float> from = source.values<float>();
  for (const int64_t rows : {1, 2, 3, 4, 7, 16, 17, 79}) {
    for (const int64_t columns : {1, 3, 8, 9, 16, 49, 130}) {
      for (const auto& [from_stride, to_stride] :
           {std::pair{columns, rows}, {columns + 3, rows + 1}, {512, rows}, {columns, 256}}) {
        std::vector<float> expected((columns * to_stride) + 16, -1);
        for (int64_t at = 0; at < rows * columns; ++at)
          expected[(at % columns * to_stride) + (at / columns)] =
              from[(at / columns * from_stride) + (at % columns)];
        for (const cpu::Routines* routines : all_routines()) {
          std::vector<float> found(expected.size(), -1);
          routines->transpose({rows, columns, from.data(), from_stride, found.data(), to_stride});
          EXPECT_EQ(found, expected) << rows << " x " << columns << ", " << from_stride << " to "
                                     << to_stride;
        }
      }
    }
  }
}

// The last start lies just before the blocks' counter carries into its second word.
TEST(Routines, RandomWordsAreThoseOfTheStream) {
  const Moment moment{.seed = 7, .step = (int64_t{3} << 32) + 5};
  for (const int64_t first : {int64_t{0}, int64_t{3}, int64_t{1022}, (int64_t{4} << 32) - 13}) {
    for (const int64_t count : {1, 2, 49, 512, 1301}) {
      std::vector<std::uint32_t> expected(count);
      RandomStream(moment.seed, "name", moment.step).words(first, expected);
      for (const cpu::Routines* routines : all_routines()) {
        std::vector<std::uint32_t> found(count);
        cpu::RandomWords(*routines, moment, "name")
            .for_pieces(first, count, [&](int64_t at, int64_t length, const std::uint32_t* words) {
              std::copy_n(words, length, found.begin() + at);
            });
        EXPECT_EQ(found, expected) << count << " from " << first;
      }
    }
  }
}

// So many channels that every instruction set has a run of vectors, single ones, and a part of one.
TEST(Routines, MaximumPoolingGivesEachGradientToTheFirstMaximumOfItsWindow) {
  constexpr int64_t kChannels = 87;
  constexpr int64_t kTaps = 3;
  const std::vector<std::int32_t> table = {-1, 0, 1, 1, 2, 3, 3, 4, -1};
  const Tensor x = random_floats({5, kChannels}, "x");
  for (float& value : x.values<float>()) value = std::round(2 * value) + 0.5F;
  const Tensor gradient = random_floats({3, kChannels}, "gradient");
  const Tensor maxima = Tensor::zeros(gradient.type());
  const Tensor of_x = Tensor::zeros(x.type());
  for (int64_t at = 0; at < maxima.elements(); ++at) {
    int64_t best = -1;
    for (const int64_t tap : std::span(table).subspan(at / kChannels * kTaps, kTaps)) {
      const int64_t place = (tap * kChannels) + (at % kChannels);
      if (tap >= 0 && (best < 0 || x.at(place) > x.at(best))) best = place;
    }
    maxima.values<float>()[at] = x.values<float>()[best];
    of_x.values<float>()[best] += gradient.values<float>()[at];
  }
  for (const cpu::Routines* routines : all_routines()) {
    const cpu::Windows windows{x.values<float>().data(), kChannels, table.data(), 3, kTaps};
    const Tensor pooled = Tensor::zeros(maxima.type());
    const Tensor unpooled = Tensor::zeros(x.type());
    routines->max_pool(windows, pooled.values<float>().data());
    routines->max_unpool({windows, pooled.values<float>().data(), gradient.values<float>().data(),
                          unpooled.values<float>().data(), true});
    EXPECT_TRUE(same_bits({{"y", pooled}, {"x", unpooled}}, {{"y", maxima}, {"x", of_x}}));
  }
}

}  // namespace
}  // namespace baton::test
