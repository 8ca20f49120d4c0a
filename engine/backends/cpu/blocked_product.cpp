#include "baton/engine/backends/cpu/blocked_product.h"

#include <cmath>

namespace baton::cpu {
namespace {

/// The most rows that are finished together, so that they are still in the cache for the kernels that follow.
/// It is a multiple of what each multiplier takes at once.
constexpr int64_t kChunkRows = 96;
/// What a tile of registers usually has.
constexpr int64_t kTileRows = 6;
constexpr int64_t kSpareFloats = 16;
constexpr int64_t kColumnMultiple = PanelProduct::kColumnMultiple;
/// A slab takes a little over half of the core's cache. Its room is the same on every processor.
constexpr int64_t kMostSlabFloats = 9 << 15;
/// Fewer multiplications do not repay waking a thread.
constexpr int64_t kTileWork = 1 << 19;

}  // namespace

void add_to_rows(float* out, int64_t rows, int64_t columns, int64_t stride, const float* bias) {
  vectorized([=] {
    for (int64_t row = 0; row < rows; ++row)
      add_to(out + (row * stride), columns, [=](int64_t i) { return bias[i]; });
  });
}

BlockedProduct::BlockedProduct(const Product& shape, Machine machine, bool unfolds)
    : shape_(shape),
      multiplier_(machine.multiplier),
      machine_(machine),
      tile_depth_(shape.depth),
      tile_height_(shape.rows),
      tile_width_(shape.columns) {
  constexpr int64_t kSmallResult = 1 << 17;
  constexpr int64_t kLongSum = 1024;
  const int64_t parts = count_parts(shape.depth, kLongSum);
  if (shape.batch == 1 && shape.transpose_a && parts > 1 && shape.rows * shape.columns <= kSmallResult) {
    tile_depth_ = round_up(ceil_div(shape.depth, parts), 32);
    sum_.emplace(*machine.pool, ceil_div(shape.depth, tile_depth_), shape.rows * shape.columns);
  } else {
    choose_tiles();
  }
  block_ = multiplier_->depth_block(tile_depth_);
  choose_slabs();
  const int64_t longest_block =
      std::min(round_up(tile_depth_, 32),
               machine.is_bf16() ? Multiplier::kLongestBf16Block : Multiplier::kLongestBlock);
  if (unfolds) unfolded_floats_ = (kChunkRows + kSpareFloats) * (longest_block + kSpareFloats);
}

void BlockedProduct::choose_tiles() {
  const auto [batch, rows, columns, depth, transpose_a, transpose_b] = shape_;
  const int64_t threads = machine_.pool->threads();
  const auto tiles_by_work =
      static_cast<int64_t>(static_cast<double>(rows * columns) * static_cast<double>(depth) / kTileWork);
  if (tiles_by_work == 0) tile_items_ = kTileWork / (rows * columns * depth);
  // A tile packs its columns of the second factor, so rows are divided only where there are plenty of them.
  constexpr int64_t kPlentyOfRows = 1536;
  constexpr int64_t kMostTilesEach = 8;
  // The threads that share each item. A batch that keeps them all busy needs no sharing.
  const bool is_enough = batch % threads == 0 || batch >= 2 * threads;
  const int64_t wanted = std::min(is_enough ? 1 : threads, tiles_by_work);
  if (wanted <= 1) return;
  // Tiles that begin at whole pieces of a window need no unfolding.
  const int64_t piece = multiplier_->window_channels;
  const int64_t row_multiple = piece > 0 && rows >= 2 * piece * wanted ? piece : kTileRows;
  // A thread that keeps to its rows also finds them in its own cache from one kernel to the next.
  const bool is_tall = rows > 4 * columns || (rows > columns && 2 * rows >= wanted * kPlentyOfRows);
  if (rows >= wanted * kPlentyOfRows || is_tall) {
    const int64_t each = std::clamp<int64_t>(rows / wanted / kPlentyOfRows, 1, kMostTilesEach);
    tile_height_ = round_up(ceil_div(rows, wanted * each), row_multiple);
    return;
  }
  const int64_t width = round_up(ceil_div(columns, wanted), kColumnMultiple);
  // Whole panels may not share out evenly.
  if (4 * width * wanted <= 5 * columns) {
    tile_width_ = width;
  } else {
    tile_height_ = round_up(ceil_div(rows, wanted), row_multiple);
  }
}

// The first factor is read once for each slab across, and the result twice for each slab down. So a slab is
// about square, unless the depth is too short for that. Where the core's cache would hold but one square
// block, a wide slab in the shared cache is faster, since the first factor is read less often.
void BlockedProduct::choose_slabs() {
  constexpr int64_t kRoomyCacheBytes = 1 << 20;
  const int64_t room = std::clamp<int64_t>(own_cache_bytes() / int64_t{sizeof(float)} * 9 / 16,
                                           kMostSlabFloats / 4, kMostSlabFloats);
  const int64_t column = multiplier_->column_floats(block_);
  const int64_t all_blocks = ceil_div(tile_depth_, block_);
  const auto side =
      static_cast<int64_t>(std::sqrt(static_cast<double>(room * block_) / static_cast<double>(column)));
  const int64_t deep = std::clamp<int64_t>((side + (block_ / 2)) / block_, 1, all_blocks);
  const bool is_wide = own_cache_bytes() < kRoomyCacheBytes && has_shared_cache();
  const int64_t widest = (is_wide ? kMostSlabFloats : room) / (deep * column);
  slab_width_ = even_size(tile_width_, std::max<int64_t>(1, widest / kColumnMultiple) * kColumnMultiple,
                          kColumnMultiple);
  const int64_t fitting =
      std::max<int64_t>(1, room / (column * round_up(std::min(slab_width_, tile_width_), 32)));
  slab_depth_ = block_ * even_size(all_blocks, fitting, 1);
  slab_floats_ = std::min(kMostSlabFloats, PackedMatrix::most_floats(tile_depth_, tile_width_));
  const PackedMatrix largest(*multiplier_, std::min(slab_depth_, tile_depth_),
                             std::min(slab_width_, tile_width_), block_);
  BATON_CHECK(largest.offset(largest.blocks() - 1, round_up(std::min(slab_width_, tile_width_), 32)) <=
              slab_floats_);
  // Wide results would push the slab out of the cache, along with what their followers touch.
  constexpr int64_t kChunkFloats = 12 << 10;
  const int64_t width = std::min(slab_width_, tile_width_);
  const int64_t fewest = multiplier_->fewest_rows;
  const bool stays = !shape_.transpose_a && largest.blocks() * column * width <= room;
  chunk_rows_ = stays ? std::clamp(kChunkFloats / width / fewest * fewest, fewest, kChunkRows) : kChunkRows;
}

int64_t BlockedProduct::rows_side_by_side() const {
  const int64_t parts = round_up(ceil_div(shape_.rows, kChunkRows), machine_.pool->threads());
  return round_up(ceil_div(shape_.rows, parts), kTileRows);
}

int64_t BlockedProduct::scratch_floats() const {
  return (machine_.pool->threads() * thread_floats()) + (sum_ ? sum_->scratch_floats() : 0);
}

bool BlockedProduct::repays_keeping() const {
  constexpr int64_t kFewRows = 512;
  return !sum_ && shape_.rows <= kFewRows;
}

void BlockedProduct::run_along_depth(const Operands& operands, float* scratch) const {
  float* parts = scratch + (machine_.pool->threads() * thread_floats());
  sum_->run(operands.out, parts, [&](int64_t index, int thread, float* part) {
    Tile tile{.operands = operands,
              .rows = {0, shape_.rows},
              .columns = {0, shape_.columns},
              .depth = Range{0, shape_.depth}.part(index, tile_depth_),
              .scratch = scratch + (thread * thread_floats())};
    tile.operands.out = part;
    multiply(tile);
  });
}

void BlockedProduct::multiply(const Tile& tile) const {
  const int64_t down = tile.depth.parts(slab_depth_);
  const int64_t count = down * tile.columns.parts(slab_width_);
  const auto slab = [&](int64_t index) {
    if (index == count) return Slab{};
    return Slab{tile.depth.part(index % down, slab_depth_), tile.columns.part(index / down, slab_width_)};
  };
  for (int64_t index = 0; index < count; ++index) multiply_slab(tile, slab(index), slab(index + 1));
}

void BlockedProduct::multiply_slab(const Tile& tile, const Slab& slab, const Slab& next) const {
  const Operands& operands = tile.operands;
  const Range depth = slab.depth;
  const Range columns = slab.columns;
  const PackedMatrix layout(*multiplier_, depth.size, columns.size, block_);
  const PackedMatrix whole(*multiplier_, shape_.depth, shape_.columns, block_);
  float* own = tile.scratch + PanelProduct::kScratchFloats + unfolded_floats_;
  const auto kept = [&](const Slab& of, int64_t index) {
    return Region{tile.packed + whole.offset((of.depth.first / block_) + index, of.columns.first), 1,
                  of.columns.size * multiplier_->column_floats(of.depth.part(index, block_).size)};
  };
  const int64_t chunks = tile.rows.parts(chunk_rows_);
  for (int64_t chunk = 0; chunk < chunks; ++chunk) {
    const Range rows = tile.rows.part(chunk, chunk_rows_);
    for (int64_t index = 0; index < layout.blocks(); ++index) {
      const Range block = depth.part(index, block_);
      if (chunk == 0 && tile.packed == nullptr)
        layout.pack(corner(operands.b, depth.first, columns.first), index, {0, columns.size}, own);
      PanelProduct product{
          .rows = rows.size,
          .columns = columns.size,
          .depth = block.size,
          .panels = tile.packed == nullptr ? own + layout.offset(index, 0) : kept(slab, index).data,
          .packed_depth = block.size,
          .out = operands.out + (rows.first * operands.out_stride) + columns.first,
          .out_stride = operands.out_stride,
          .accumulate = block.first > tile.depth.first,
          .scratch = tile.scratch,
          .has_far_results = !sum_};
      set_first_factor(product, tile, rows, block);
      if (tile.call != nullptr && block.end() == tile.depth.end())
        product.companions = companions_of(*tile.call, product.out - tile.call->out());
      // Each block of the second factor is fetched during the product before its first.
      const bool goes_down = index + 1 < layout.blocks();
      const bool is_last = !goes_down && chunk + 1 == chunks;
      if ((goes_down && chunk == 0) || (is_last && next.depth.size > 0)) {
        const Slab& of = goes_down ? slab : next;
        const int64_t which = goes_down ? index + 1 : 0;
        product.needed_next = tile.packed == nullptr
                                  ? region_of(operands.b, of.depth.part(which, block_), of.columns)
                                  : kept(of, which);
      }
      if (operands.windows == nullptr) {
        product.next_a = is_last && next.depth.size > 0
                             ? corner(operands.a, tile.rows.first, next.depth.first).data
                         : goes_down ? corner(operands.a, rows.first, block.end()).data
                                     : corner(operands.a, rows.end(), depth.first).data;
      }
      multiplier_->multiply(product);
    }
    if (depth.end() == tile.depth.end()) finish(tile, rows, columns);
  }
}

void BlockedProduct::set_first_factor(PanelProduct& product, const Tile& tile, Range rows,
                                      Range depth) const {
  const MatrixView a = tile.operands.a;
  const Unfolding* windows = tile.operands.windows;
  if (windows == nullptr) {
    product.a = corner(a, rows.first, depth.first);
    return;
  }
  const Range positions = a.transposed ? depth : rows;
  const Range taps = a.transposed ? rows : depth;
  const int64_t piece = multiplier_->window_channels;
  if (piece > 0 && windows->channels % piece == 0 && taps.first % piece == 0) {
    product.a = a;
    product.windows = windows;
    product.first_position = positions.first;
    product.first_column = taps.first;
    return;
  }
  const UnfoldedBlock block{.first_row = positions.first,
                            .rows = positions.size,
                            .first_column = taps.first,
                            .columns = taps.size,
                            .buffer = tile.scratch + PanelProduct::kScratchFloats,
                            .buffer_stride = round_up(taps.size, 16) + kSpareFloats};
  machine_.routines->unfold(*windows, a.data, block);
  product.a = {block.buffer, block.buffer_stride, a.transposed};
}

void BlockedProduct::finish(const Tile& tile, Range rows, Range columns) const {
  const int64_t stride = tile.operands.out_stride;
  float* out = tile.operands.out + (rows.first * stride) + columns.first;
  if (tile.operands.bias != nullptr)
    add_to_rows(out, rows.size, columns.size, stride, tile.operands.bias + columns.first);
  if (tile.call != nullptr)
    announce_runs(*tile.call, out - tile.call->out(), rows.size, columns.size, stride);
}

}  // namespace baton::cpu
