// Products in bf16 with x86's own instructions. Each strip of 32 rows of the first factor is packed, and
// meets all of the second.
#include "baton/engine/backends/cpu/paired/dots.h"
#include "baton/engine/backends/cpu/paired/tiles.h"
#include "baton/engine/backends/cpu/paired/windows.h"

namespace baton::cpu::BATON_ISA {
namespace {

static_assert(kSide * Multiplier::kLongestBf16Block / 2 <= PanelProduct::kScratchFloats);

template <typename Unit>
int64_t paired_block(int64_t depth) {
  return even_part(depth, Unit::kBlockDepth, kGroup);
}
int64_t paired_column_floats(int64_t depth) { return groups_of(depth) * kLanes; }

template <typename Unit>
void pack_pairs(MatrixView b, int64_t depth, int64_t columns, float* panels) {
  pack_lines<Unit, false>({b.data, b.stride, b.transposed, columns, depth}, panels);
}

/// Returns what to fetch for the next strip.
template <typename Unit>
Region pack_strip(const PanelProduct& product, int64_t top, int64_t rows) {
  const MatrixView a = product.a;
  if (product.windows != nullptr)
    return a.transposed ? pack_channels<Unit>(product, top) : pack_positions<Unit>(product, top, rows);
  pack_lines<Unit, true>({from_row(a, top).data, a.stride, !a.transposed, rows, product.depth},
                         product.scratch);
  return product.next_a == nullptr ? Region{} : rows_from(product, top + kSide, kSide);
}

template <typename Unit>
void multiply_pairs(const PanelProduct& product) {
  [[maybe_unused]] const Unit unit;
  const int64_t blocks = (product.columns + kSide - 1) / kSide;
  Block block{.a = product.scratch,
              .is_a_transposed = product.a.transposed,
              .b_stride = groups_of(product.packed_depth) * kSquare,
              .depth = product.depth,
              .out_stride = product.out_stride,
              .accumulates = product.accumulate};
  const int64_t turns = blocks * Unit::fetches(product.depth);
  block.needed_next = {product.needed_next, turns * ((product.rows + kSide - 1) / kSide)};
  for (int64_t top = 0; top < product.rows; top += kSide) {
    block.rows = lesser(kSide, product.rows - top);
    block.next_strip = {pack_strip<Unit>(product, top, block.rows), turns};
    for (int64_t index = 0; index < blocks; ++index) {
      block.b = product.panels + (2 * index * block.b_stride);
      block.columns = lesser(kSide, product.columns - (index * kSide));
      block.out = product.out + (top * product.out_stride) + (index * kSide);
      const float* next_out =
          index + 1 < blocks ? block.out + kSide : product.out + ((top + kSide) * product.out_stride);
      const bool is_whole = block.columns == kSide && block.rows == kSide;
      block.next_out = product.has_far_results && is_whole ? next_out : nullptr;
      Unit::multiply(block);
    }
  }
}

template <typename Unit>
constexpr Multiplier kPairedMultiplier = {paired_block<Unit>,
                                          paired_column_floats,
                                          pack_pairs<Unit>,
                                          multiply_pairs<Unit>,
                                          Unit::spin,
                                          3 * kSide,
                                          kGroup};

}  // namespace
}  // namespace baton::cpu::BATON_ISA

namespace baton::cpu {

constexpr Multiplier kDotMultiplier = BATON_ISA::kPairedMultiplier<BATON_ISA::Dots>;
constexpr Multiplier kTileMultiplier = BATON_ISA::kPairedMultiplier<BATON_ISA::Tiles>;

}  // namespace baton::cpu
