// A block of Winograd's tiles: where they lie in the maps, and the way from there to the points and back.
#pragma once

#include "baton/engine/backends/cpu/wide/tile.h"
#include "baton/engine/backends/cpu/wide/winograd_points.h"

namespace baton::cpu::BATON_ISA {

/// Of a tile's outputs.
struct Place {
  int64_t sample;
  int top, left, rows, columns;
  /// The tile's row in each point's matrix.
  int slot;

  /// Calls `visit.operator()<Rows, Columns>()` with its points along each axis.
  template <typename Visit>
  void with_points(const Visit& visit) const {
    if (rows == kSide && columns == kSide) return visit.template operator()<kWide, kWide>();
    if (rows == kSide) return visit.template operator()<kWide, kWide - 1>();
    if (columns == kSide) return visit.template operator()<kWide - 1, kWide>();
    visit.template operator()<kWide - 1, kWide - 1>();
  }
};

/// Only tiles with four rows have the last row of points, and likewise for columns. The slots are sorted by
/// Kind, so that the tiles which have a point follow each other.
class TileBlock {
 public:
  TileBlock(const Winograd& task, int64_t first) : count_(lesser(task.block, task.end_tile - first)) {
    int64_t x = first % task.across.tiles;
    int64_t y = first / task.across.tiles % task.down.tiles;
    int64_t sample = first / task.across.tiles / task.down.tiles;
    std::array<int, kKinds> counts{};
    for (int64_t index = 0; index < count_; ++index) {
      const std::int32_t* top = task.down.starts + y;
      const std::int32_t* left = task.across.starts + x;
      Place& place = places_[index] = {sample, top[0], left[0], top[1] - top[0], left[1] - left[0]};
      place.slot = counts[kind_of(place)]++;
      if (++x < task.across.tiles) continue;
      x = 0;
      if (++y < task.down.tiles) continue;
      y = 0;
      ++sample;
    }
    for (int kind = 1; kind < kKinds; ++kind) firsts_[kind] = firsts_[kind - 1] + counts[kind - 1];
    for (int64_t index = 0; index < count_; ++index) places_[index].slot += firsts_[kind_of(places_[index])];
  }

  int64_t count() const { return count_; }
  const Place* begin() const { return places_.data(); }
  const Place* end() const { return places_.data() + count_; }

  /// Those of the tiles that have this point.
  Run slots(int point) const {
    const bool is_last_row = point / kWide == kWide - 1;
    const bool is_last_column = point % kWide == kWide - 1;
    if (is_last_column) return {firsts_[kWhole], firsts_[is_last_row ? kOnlyWide : kSmall]};
    return {0, is_last_row ? firsts_[kOnlyWide] : count_};
  }

 private:
  enum Kind { kOnlyTall, kWhole, kOnlyWide, kSmall, kKinds };

  static Kind kind_of(const Place& place) {
    if (place.rows == kSide) return place.columns == kSide ? kWhole : kOnlyTall;
    return place.columns == kSide ? kOnlyWide : kSmall;
  }

  int64_t count_;
  std::array<Place, Winograd::kMostTiles> places_;
  std::array<int, kKinds> firsts_{};
};

/// 36 matrices, one for each point.
struct Points {
  float* data;
  int64_t stride;

  float* at(int64_t point) const { return data + (point * stride); }
};

/// A square of a map, which may reach over its edges.
template <int Size>
struct Patch {
  /// These of its rows and columns are within the map.
  Patch(const float* corner, int64_t row_step, int64_t column_step, Run own_rows, Run own_columns,
        const float* zeros)
      : step(column_step), columns(bits_below(own_columns.end) & ~bits_below(own_columns.first)) {
    BATON_UNROLL
    for (int row = 0; row < Size; ++row)
      rows[row] = row >= own_rows.first && row < own_rows.end ? corner + (row * row_step) : zeros;
  }

  static unsigned bits_below(int64_t end) { return (1U << greater(0, lesser(end, Size))) - 1; }
  bool has(int column) const { return (columns >> column & 1U) != 0; }

  std::array<const float*, Size> rows;
  int64_t step;
  unsigned columns;
};

/// Takes so many channels of a tile to its `Rows` by `Columns` points. After each panel's width of channels
/// there is a gap in the points' matrices. Its copy of the patch is one that no store can alias.
template <auto Rule, int Rows, int Columns, int Size>
[[gnu::noinline, gnu::flatten]] void to_points(const Patch<Size>& given, int64_t channels, Points points,
                                               int64_t gap) {
  // The last value along an axis goes to the last point alone.
  constexpr int kHeight = Size - (kWide - Rows);
  constexpr int kLength = Size - (kWide - Columns);
  const Patch<Size> patch = given;
  for (int64_t channel = 0; channel < channels; channel += kLanes) {
    std::array<Line<Size>, Rows> half{};
    int64_t at = channel;
    BATON_UNROLL
    for (int column = 0; column < kLength; ++column, at = opaque(at + patch.step)) {
      Line<kWide> result{};
      if (patch.has(column)) [[likely]] {
        Line<Size> line{};
        BATON_UNROLL
        for (int row = 0; row < kHeight; ++row) line[row] = load(patch.rows[row] + at);
        result = Rule(line);
      }
      BATON_UNROLL
      for (int row = 0; row < Rows; ++row) half[row][column] = result[row];
    }
    at = channel + (channel / kPanelWidth * gap);
    BATON_UNROLL
    for (int row = 0; row < Rows; ++row) {
      const Line<kWide> result = Rule(half[row]);
      BATON_UNROLL
      for (int column = 0; column < kWide; ++column, at = opaque(at + points.stride)) {
        if (column < Columns) store(points.data + at, result[column]);
      }
    }
  }
}

/// Where a tile's outputs go.
struct TileOutputs {
  float* corner;
  int64_t row_step, step;
  int rows, columns;
  const float* bias;
};

/// The way back, for so many filters.
template <int Rows, int Columns>
[[gnu::noinline, gnu::flatten]] void to_outputs(Points points, int64_t filters, const TileOutputs& given) {
  const TileOutputs out = given;
  for (int64_t filter = 0; filter < filters; filter += kLanes) {
    std::array<Line<kSide>, kWide> half{};
    int64_t at = filter;
    BATON_UNROLL
    for (int row = 0; row < Rows; ++row) {
      Line<kWide> line{};
      BATON_UNROLL
      for (int column = 0; column < kWide; ++column, at = opaque(at + points.stride)) {
        if (column < Columns) line[column] = load(points.data + at);
      }
      half[row] = points_to_outputs(line);
    }
    const Vector bias = load(out.bias + filter);
    at = filter;
    BATON_UNROLL
    for (int column = 0; column < Columns - 2; ++column, at = opaque(at + out.step)) {
      // A tiny map may have a tile of fewer than three.
      if (Columns < kWide && column >= out.columns) break;
      Line<kWide> line;
      BATON_UNROLL
      for (int row = 0; row < kWide; ++row) line[row] = half[row][column];
      const Line<kSide> result = points_to_outputs(line);
      BATON_UNROLL
      for (int row = 0; row < Rows - 2; ++row) {
        if (Rows == kWide || row < out.rows)
          store(out.corner + (row * out.row_step) + at, result[row] + bias);
      }
    }
  }
}

}  // namespace baton::cpu::BATON_ISA
