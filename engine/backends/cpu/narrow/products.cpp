// The routines of narrow_routines.h for one instruction set.
#include "baton/engine/backends/cpu/narrow/bytes.h"

namespace baton::cpu::BATON_ISA {
namespace {

using Type = StoredRun::Type;
using HalfBlock = std::int8_t __attribute__((vector_size(kIntegerBlock / 2)));
using LaneBytes = std::int8_t __attribute__((vector_size(kLanes)));

constexpr int kQuadsInBlock = kIntegerBlock / 4;
constexpr int kVectorsInBlock = kIntegerBlock / kLanes;
constexpr int64_t kScaleBytes = 2;

/// A block of the depth, for kLanes columns.
struct PanelBlock {
  std::array<Lanes, kQuadsInBlock> quads;
  Vector scales;
};

constexpr int kTilePanels = 2;
constexpr int kTileRows = kRegisters == 32 ? 6 : 4;

/// One block of a quantised weight.
struct WeightBlock {
  WeightBlock(Type type, const std::byte* blocks, int64_t index) {
    const std::byte* block = blocks + (index * (kScaleBytes + (type == Type::q8 ? 32 : 16)));
    scale = half_at(block);
    if (type == Type::q8) {
      levels = read<decltype(levels)>(block + kScaleBytes);
      return;
    }
    using Words = std::uint32_t __attribute__((vector_size(sizeof(HalfBlock))));
    const auto pairs = read<Words>(block + kScaleBytes);
    levels = {(reinterpret_cast<HalfBlock>(pairs) & 15) - 8,
              (reinterpret_cast<HalfBlock>(pairs >> 4U) & 15) - 8};
  }

  const std::int8_t* bytes() const { return reinterpret_cast<const std::int8_t*>(levels.data()); }
#ifndef __AVX512F__
  /// The levels in vectors. They must not pass through memory, where halves would hold up the read of a
  /// whole.
  Lanes quads([[maybe_unused]] int64_t part) const {
#ifdef __AVX2__
    return reinterpret_cast<Lanes>(
        _mm256_set_m128i(reinterpret_cast<__m128i>(levels[1]), reinterpret_cast<__m128i>(levels[0])));
#else
    return reinterpret_cast<Lanes>(levels[part]);
#endif
  }
#endif

  std::array<HalfBlock, 2> levels;
  float scale;
};

Vector as_floats(const std::int8_t* levels) {
#ifdef __AVX512F__
  return _mm512_cvtepi32_ps(_mm512_cvtepi8_epi32(read<__m128i>(levels)));
#elif defined(__AVX2__)
  return _mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(_mm_cvtsi64_si128(read<int64_t>(levels))));
#else
  return __builtin_convertvector(read<LaneBytes>(levels), Vector);
#endif
}

void widen_blocks(StoredRun from, int64_t count, float* out) {
  for (int64_t done = 0; done < count;) {
    const WeightBlock block(from.type, from.data, (from.first + done) / kIntegerBlock);
    const int64_t skipped = (from.first + done) % kIntegerBlock;
    const int64_t taken = lesser(kIntegerBlock - skipped, count - done);
    if (taken == kIntegerBlock) {
      BATON_UNROLL
      for (int64_t at = 0; at < kIntegerBlock; at += kLanes)
        store(out + done + at, as_floats(block.bytes() + at) * block.scale);
    } else {
      for (int64_t i = 0; i < taken; ++i)
        out[done + i] = static_cast<float>(block.bytes()[skipped + i]) * block.scale;
    }
    done += taken;
  }
}

void widen(StoredRun from, int64_t count, float* __restrict out) {
  switch (from.type) {
    case Type::f32:
      __builtin_memcpy(out, from.data + (from.first * sizeof(float)), count * sizeof(float));
      return;
    case Type::bf16:
      for (int64_t i = 0; i < count; ++i) {
        const std::uint32_t bits = std::uint32_t{read<std::uint16_t>(from.data + (2 * (from.first + i)))}
                                   << 16U;
        out[i] = read<float>(&bits);
      }
      return;
    case Type::f16:
      for (int64_t i = 0; i < count; ++i) out[i] = half_at(from.data + (2 * (from.first + i)));
      return;
    case Type::q8:
    case Type::q4:
      widen_blocks(from, count, out);
  }
}

/// The bits of the larger size, in which infinity and NaN are on top.
Lanes larger_size(Lanes size, Vector values) {
  const Lanes other = reinterpret_cast<Lanes>(values) & 0x7fffffff;
  return other > size ? other : size;
}

/// Rounds values of up to some size to levels from -127 to 127. A size that is not finite makes the scale so.
struct Rounding {
  explicit Rounding(Lanes size)
      : scale(reinterpret_cast<Vector>(size) / 127),
        inverse(((size > 0x0d800000) & (size < 0x7f800000)) ? 127 / reinterpret_cast<Vector>(size)
                                                            : Vector{}) {}

  /// Adding 1.5 * 2^23 leaves the nearest whole number in the lowest bits.
  Lanes levels(Vector values) const {
    return inverse == 0 ? Lanes{} : reinterpret_cast<Lanes>((values * inverse) + 0x1.8p23F) - 0x4b400000;
  }

  Vector scale;
  Vector inverse;
};

template <typename Combine>
Lanes fold_integers(Lanes values, const Combine& combine) {
  return reinterpret_cast<Lanes>(fold(reinterpret_cast<Vector>(values), [&](Vector a, Vector b) {
    return reinterpret_cast<Vector>(combine(reinterpret_cast<Lanes>(a), reinterpret_cast<Lanes>(b)));
  }));
}

void store_levels(std::int8_t* to, Lanes levels) {
#if defined(__AVX2__) && !defined(__AVX512F__)
  const auto all = reinterpret_cast<__m256i>(levels);
  const __m128i shorts = _mm_packs_epi32(_mm256_castsi256_si128(all), _mm256_extracti128_si256(all, 1));
  const int64_t bytes = _mm_cvtsi128_si64(_mm_packs_epi16(shorts, shorts));
#else
  const auto bytes = __builtin_convertvector(levels, LaneBytes);
#endif
  __builtin_memcpy(to, &bytes, sizeof(bytes));
}

void round_to_bytes(const float* values, int64_t count, ByteBlock* out) {
  for (int64_t first = 0; first < count; first += kIntegerBlock, ++out) {
    std::array<Vector, kVectorsInBlock> parts;
    Lanes size{};
    BATON_UNROLL
    for (int part = 0; part < kVectorsInBlock; ++part) {
      const int64_t at = first + (int64_t{part} * kLanes);
      parts[part] =
          at + kLanes <= count ? load(values + at) : Part(count - at).load(values + lesser(at, count));
      size = larger_size(size, parts[part]);
    }
    const Rounding rounding(fold_integers(size, [](Lanes a, Lanes b) { return a > b ? a : b; }));
    Lanes sum{};
    BATON_UNROLL
    for (int part = 0; part < kVectorsInBlock; ++part) {
      const Lanes levels = rounding.levels(parts[part]);
      store_levels(&out->levels[int64_t{part} * kLanes], levels);
      sum += levels;
    }
    out->scale = rounding.scale[0];
    out->offset = -128 * fold_integers(sum, [](Lanes a, Lanes b) { return a + b; })[0];
  }
}

int64_t blocks_of(int64_t depth) { return round_up(depth, kIntegerBlock) / kIntegerBlock; }

/// A tile's panels lie side by side, block by block.
PanelBlock& panel_block(std::byte* panels, int64_t depth_blocks, int64_t panel, int64_t block) {
  return reinterpret_cast<PanelBlock*>(
      panels)[((((panel / kTilePanels) * depth_blocks) + block) * kTilePanels) + (panel % kTilePanels)];
}

void pack_blocks(const WeightSlab& slab, std::byte* panels) {
  const int64_t blocks = blocks_of(slab.depth);
  for (int64_t column = 0; column < round_up(slab.columns, int64_t{kTilePanels} * kLanes); ++column) {
    // The columns that fill the last panels up repeat a real one, and their results are dropped.
    const int64_t first =
        (slab.corner.first + (lesser(column, slab.columns - 1) * slab.stride)) / kIntegerBlock;
    for (int64_t block = 0; block < blocks; ++block) {
      const WeightBlock weights(slab.corner.type, slab.corner.data, first + block);
      auto* to = reinterpret_cast<std::byte*>(&panel_block(panels, blocks, column / kLanes, block)) +
                 (4 * (column % kLanes));
      BATON_UNROLL
      for (int64_t quad = 0; quad < kQuadsInBlock; ++quad)
        __builtin_memcpy(to + (quad * sizeof(Lanes)), weights.bytes() + (4 * quad), 4);
      __builtin_memcpy(to + (kQuadsInBlock * sizeof(Lanes)), &weights.scale, 4);
    }
  }
}

using FloatTile = std::array<std::array<float, WeightSlab::kColumns>, kIntegerBlock>;

void read_tile(const WeightSlab& slab, int64_t top, FloatTile& tile) {
  const int64_t depth = lesser(kIntegerBlock, slab.depth - top);
  if (depth < kIntegerBlock || slab.columns < WeightSlab::kColumns) tile = {};
  const auto run_at = [&](int64_t row, int64_t column) {
    return StoredRun{slab.corner.type, slab.corner.data, slab.corner.first + (row * slab.stride) + column};
  };
  if (!slab.is_transposed) {
    for (int64_t step = 0; step < depth; ++step)
      widen(run_at(top + step, 0), slab.columns, tile[step].data());
    return;
  }
  for (int64_t column = 0; column < slab.columns; ++column) {
    std::array<float, kIntegerBlock> values;
    widen(run_at(column, top), depth, values.data());
    for (int64_t step = 0; step < depth; ++step) tile[step][column] = values[step];
  }
}

void pack_rounded(const WeightSlab& slab, std::byte* panels) {
  const int64_t blocks = blocks_of(slab.depth);
  FloatTile tile;
  for (int64_t block = 0; block < blocks; ++block) {
    read_tile(slab, block * kIntegerBlock, tile);
    for (int64_t column = 0; column < round_up(slab.columns, int64_t{kTilePanels} * kLanes);
         column += kLanes) {
      Lanes size{};
      for (const auto& row : tile) size = larger_size(size, load(&row[column]));
      const Rounding rounding(size);
      PanelBlock& to = panel_block(panels, blocks, column / kLanes, block);
      to.scales = rounding.scale;
      for (int quad = 0; quad < kQuadsInBlock; ++quad) {
        Bits bytes{};
        BATON_UNROLL
        for (int byte = 0; byte < 4; ++byte)
          bytes |= (reinterpret_cast<Bits>(rounding.levels(load(&tile[(4 * quad) + byte][column]))) & 255U)
                   << (8 * byte);
        to.quads[quad] = reinterpret_cast<Lanes>(bytes);
      }
    }
  }
}

void pack(const WeightSlab& slab, std::byte* panels) {
  const bool is_quantized = slab.corner.type == Type::q8 || slab.corner.type == Type::q4;
  if (is_quantized && slab.is_transposed && slab.stride % kIntegerBlock == 0)
    return pack_blocks(slab, panels);
  pack_rounded(slab, panels);
}

template <int Rows>
void multiply_tile(const IntegerProduct& product, int64_t row, int64_t column) {
  const auto* panels =
      reinterpret_cast<const PanelBlock*>(product.panels) + (column / kLanes * product.depth_blocks);
  const ByteBlock* a = product.a + (row * product.a_stride);
  float* out = product.out + (row * product.out_stride) + column;
  const auto for_each_result = [](const auto& visit) {
    BATON_UNROLL
    for (int r = 0; r < Rows; ++r) {
      BATON_UNROLL
      for (int panel = 0; panel < kTilePanels; ++panel) visit(r, panel);
    }
  };
  const auto part = [&](int panel) { return Part(product.columns - column - (int64_t{panel} * kLanes)); };
  const auto place = [&](int r, int panel) {
    return out + (r * product.out_stride) + (int64_t{panel} * kLanes);
  };
  std::array<std::array<Vector, kTilePanels>, Rows> totals{};
  if (product.accumulate)
    for_each_result([&](int r, int panel) { totals[r][panel] = part(panel).load(place(r, panel)); });
  for (int64_t block = 0; block < product.depth_blocks; ++block, ++a, panels += kTilePanels) {
    std::array<std::array<Lanes, kTilePanels>, Rows> sums;
    for_each_result([&](int r, int panel) { sums[r][panel] = Quads::first_sum(a[r * product.a_stride]); });
    BATON_UNROLL
    for (int64_t quad = 0; quad < kQuadsInBlock; ++quad) {
      const std::array<Quads, kTilePanels> weights = {Quads(panels[0].quads[quad]),
                                                      Quads(panels[1].quads[quad])};
      for_each_result([&](int r, int panel) {
        sums[r][panel] = weights[panel].add_products(
            sums[r][panel], Lanes{} + read<std::int32_t>(&a[r * product.a_stride].levels[4 * quad]));
      });
    }
    for_each_result([&](int r, int panel) {
      totals[r][panel] = multiply_add(__builtin_convertvector(sums[r][panel], Vector),
                                      panels[panel].scales * a[r * product.a_stride].scale, totals[r][panel]);
    });
  }
  for_each_result([&](int r, int panel) { part(panel).store(place(r, panel), totals[r][panel]); });
}

[[gnu::flatten]] void multiply(const IntegerProduct& product) {
  for (int64_t row = 0; row < product.rows;) {
    const bool is_whole = row + kTileRows <= product.rows;
    for (int64_t column = 0; column < product.columns; column += int64_t{kTilePanels} * kLanes) {
      if (is_whole) {
        multiply_tile<kTileRows>(product, row, column);
      } else {
        multiply_tile<1>(product, row, column);
      }
    }
    row += is_whole ? kTileRows : 1;
  }
}

#ifndef __AVX512F__
template <Type Stored>
float row_product(const ByteBlock* a, int64_t depth_blocks, const std::byte* weights, int64_t first_block) {
  constexpr int kParts = kQuadsInBlock / kLanes;
  constexpr int64_t kBlockBytes = kScaleBytes + (Stored == Type::q8 ? 32 : 16);
  constexpr int64_t kAheadBytes = 2048;
  std::array<Vector, kParts> totals{};
  for (int64_t block = 0; block < depth_blocks; ++block) {
    const std::byte* stored = weights + ((first_block + block) * kBlockBytes);
    __builtin_prefetch(stored + kAheadBytes);
    const WeightBlock own(Stored, stored, 0);
    const Vector scale = broadcast(own.scale * a[block].scale);
    BATON_UNROLL
    for (int64_t part = 0; part < kParts; ++part) {
      const Lanes levels =
          Stored == Type::q8 ? read<Lanes>(stored + kScaleBytes + (part * sizeof(Lanes))) : own.quads(part);
      const Lanes sum =
          Quads(levels).add_products(Lanes{}, read<Lanes>(&a[block].levels[part * sizeof(Lanes)]));
      totals[part] = multiply_add(__builtin_convertvector(sum, Vector), scale, totals[part]);
    }
  }
  if constexpr (kParts == 2) totals[0] += totals[kParts - 1];
  return fold(totals[0], [](Vector x, Vector y) { return x + y; })[0];
}
#endif

[[gnu::flatten]] void multiply_row(const ByteBlock* a, int64_t depth_blocks, StoredRun weights,
                                   int64_t columns, float* out) {
#ifdef __AVX512F__
  // Memory is the limit here, and a block is half a vector.
  kAvx2NarrowRoutines.multiply_row(a, depth_blocks, weights, columns, out);
#else
  for (int64_t column = 0; column < columns; ++column) {
    const int64_t first = (weights.first / kIntegerBlock) + (column * depth_blocks);
    out[column] = weights.type == Type::q8 ? row_product<Type::q8>(a, depth_blocks, weights.data, first)
                                           : row_product<Type::q4>(a, depth_blocks, weights.data, first);
  }
#endif
}

}  // namespace
}  // namespace baton::cpu::BATON_ISA

namespace baton::cpu {

constexpr NarrowRoutines BATON_ROUTINES = {.widen = BATON_ISA::widen,
                                           .round_to_bytes = BATON_ISA::round_to_bytes,
                                           .pack = BATON_ISA::pack,
                                           .multiply = BATON_ISA::multiply,
                                           .multiply_row = BATON_ISA::multiply_row};

}  // namespace baton::cpu
