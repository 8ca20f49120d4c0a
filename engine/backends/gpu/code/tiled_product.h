// Products and convolutions of float32 on the tensor cores, with all the bits of float32: each factor is
// split in two, and three products in TF32 stand for one.
#pragma once

#include "baton/engine/backends/gpu/code/product_factors.h"
#include "baton/engine/backends/gpu/code/warp_products.h"

namespace baton::gpu {

/// One step of a factor's lines in shared memory. The order of the depth is free, as long as both factors
/// have the same. So of the four lanes that share a line, each takes eight neighbours.
template <int Lines, bool IsAlongDepth, int Threads>
struct FactorTile {
  static constexpr int kStride = ProductTiles::stride(Lines, IsAlongDepth);

  /// The whole block starts to copy it. `place_of` takes a line and a depth within the tile.
  template <typename PlaceOf>
  BATON_INLINE void fill(const float* tensor, PlaceOf place_of) {
    constexpr int kPacksAcross = (IsAlongDepth ? ProductTiles::kDepth : Lines) / 4;
    constexpr int kPacks = Lines * ProductTiles::kDepth / 4;
    static_assert(Threads % kPacksAcross == 0);
    const unsigned inner = thread_index() % kPacksAcross * 4;
    const unsigned first_outer = thread_index() / kPacksAcross;
    float* own = floats + (first_outer * kStride) + inner;
    BATON_UNROLL_ALL
    for (int done = 0; done < kPacks; done += Threads) {
      if (kPacks % Threads != 0 && done + thread_index() >= kPacks) break;
      const unsigned outer = first_outer + (done / kPacksAcross);
      // Across the depth, what the four lanes read together lies in neighbouring rows.
      const Place place =
          IsAlongDepth ? place_of(outer, inner) : place_of(inner, (outer % 4 * 8) + (outer / 4));
      start_copy(own + (done / kPacksAcross * kStride), tensor + (place.exists ? place.offset : 0),
                 place.exists);
    }
  }

  /// Half of the lane's values of line `first_line` + `more_lines`, of which the second is a constant.
  BATON_INLINE Pack<float, 4> read(unsigned first_line, int more_lines, int half) const {
    const unsigned lane = warp_lane() % 4;
    if constexpr (IsAlongDepth) {
      const float* own = floats + (first_line * kStride) + (8 * lane);
      return load<4>(own + (more_lines * kStride) + (4 * half));
    }
    const float* own = floats + (lane * kStride) + first_line;
    own += (16 * half * kStride) + more_lines;
    return {{own[0], own[4 * kStride], own[8 * kStride], own[12 * kStride]}};
  }

  alignas(16) float floats[ProductTiles::floats(Lines, IsAlongDepth)];
};

template <typename Own>
class TiledProduct {
  using Places = ProductPlaces<Own>;
  static constexpr ProductForm kForm = Own::kForm;
  static constexpr int kThreads = kForm.tiles.threads();
  static constexpr unsigned kStages = kForm.tiles.stages;
  static constexpr unsigned kStep = ProductTiles::kDepth;
  static constexpr unsigned kTileRows = kForm.tiles.rows;
  static constexpr unsigned kTileColumns = kForm.tiles.columns;
  static constexpr int kWarpRows = kForm.tiles.warp_rows;
  static constexpr int kWarpColumns = kForm.tiles.warp_columns;
  static constexpr unsigned kRowTiles = kForm.row_tiles();
  static constexpr unsigned kColumnTiles = kForm.column_tiles();
  static constexpr unsigned kClasses = kForm.classes();
  static constexpr unsigned kPartDepth = kForm.part_steps() * kStep;
  static constexpr unsigned kColumns = kForm.columns;

 public:
  // Blocks that run at the same time share their rows, and then their part.
  BATON_INLINE TiledProduct()
      : first_column_(block_index() % kColumnTiles * kTileColumns),
        places_(block_index() / kColumnTiles % kClasses),
        first_row_(block_index() / (kColumnTiles * kClasses) % kRowTiles * kTileRows),
        part_(block_index() / (kColumnTiles * kClasses * kRowTiles)) {}

  BATON_INLINE void multiply(const float* first, const float* second, float* result) const {
    auto* stages = reinterpret_cast<Stage*>(shared_memory());
    const unsigned begin = part_ * kPartDepth;
    const unsigned end = formula::min(begin + kPartDepth, places_.end_of_depth());
    const auto start_filling = [&](Stage& stage, unsigned start) {
      if (start < end) {
        stage.first.fill(first, [&](unsigned row, unsigned depth) {
          return places_.first(first_row_ + row, start + depth);
        });
        stage.second.fill(second, [&](unsigned column, unsigned depth) {
          return places_.second(first_column_ + column, start + depth);
        });
      }
      end_copy_group();
    };
    BATON_UNROLL_ALL
    for (unsigned step = 0; step + 1 < kStages; ++step) start_filling(stages[step], begin + (step * kStep));
    Totals totals;
    BATON_UNROLL(1)
    for (unsigned start = begin, now = 0; start < end;
         start += kStep, now = now + 1 == kStages ? 0 : now + 1) {
      await_copy_groups<kStages - 2>();
      barrier();
      start_filling(stages[(now == 0 ? kStages : now) - 1], start + ((kStages - 1) * kStep));
      add_step(totals, stages[now]);
    }
    write(totals, result + (part_ * Places::kResultFloats));
  }

 private:
  struct Stage {
    FactorTile<kTileRows, kForm.is_first_along_depth, kThreads> first;
    FactorTile<kTileColumns, kForm.is_second_along_depth, kThreads> second;
  };
  struct Totals {
    Sums<kWarpColumns> bands[kWarpRows / 16];
  };

  /// Within the block's tile, of the lane's first sum or of the first factor that it reads.
  BATON_INLINE static unsigned own_row() {
    return (thread_index() / kWarp / (kTileColumns / kWarpColumns) * kWarpRows) + (warp_lane() / 4);
  }
  BATON_INLINE static unsigned warp_column() {
    return thread_index() / kWarp % (kTileColumns / kWarpColumns) * kWarpColumns;
  }

  // A tensor core cuts its sums short instead of rounding them. That error would grow with the depth, so
  // each step begins at zero, and is added outside.
  BATON_INLINE static void add_step(Totals& totals, const Stage& stage) {
    Totals step;
    BATON_UNROLL_ALL
    for (int half = 0; half < 2; ++half) {
      BATON_UNROLL_ALL
      for (int band = 0; band < kWarpRows / 16; ++band) {
        const auto [upper] = stage.first.read(own_row(), 16 * band, half);
        const auto [lower] = stage.first.read(own_row(), (16 * band) + 8, half);
        BATON_UNROLL_ALL
        for (int pair = 0; pair < 4; pair += 2) {
          const Split<4, true> a({upper[pair], lower[pair], upper[pair + 1], lower[pair + 1]});
          BATON_UNROLL_ALL
          for (int eight = 0; eight < kWarpColumns / 8; ++eight) {
            const auto [b] = stage.second.read(warp_column() + (warp_lane() / 4), 8 * eight, half);
            multiply_floats(step.bands[band].at[eight], a, Split<2, true>({b[pair], b[pair + 1]}));
          }
        }
      }
    }
    BATON_UNROLL_ALL
    for (unsigned band = 0; band < kWarpRows / 16; ++band) {
      totals.bands[band].each_with(
          step.bands[band], [](float& total, float sum, int /*half*/, int /*column*/) { total += sum; });
    }
  }

  BATON_INLINE void write(const Totals& totals, float* result) const {
    BATON_UNROLL_ALL
    for (unsigned eighth = 0; eighth < kWarpRows / 8; ++eighth) {
      const Place row = places_.result(first_row_ + own_row() + (8 * eighth));
      BATON_UNROLL_ALL
      for (unsigned eight = 0; eight < kWarpColumns / 8; ++eight) {
        const unsigned column = first_column_ + warp_column() + (8 * eight) + (warp_lane() % 4 * 2);
        if (!row.exists || column >= kColumns) continue;
        const float* two = &totals.bands[eighth / 2].at[eight][eighth % 2 * 2];
        float* to = result + row.offset + (column * Places::kColumnStride);
        if constexpr (Places::kColumnStride == 1 && kColumns % 2 == 0) {
          store(to, Pack<float, 2>{{two[0], two[1]}});
        } else {
          to[0] = two[0];
          if (column + 1 < kColumns) to[Places::kColumnStride] = two[1];
        }
      }
    }
  }

  unsigned first_column_;
  Places places_;
  unsigned first_row_;
  unsigned part_;
};

}  // namespace baton::gpu
