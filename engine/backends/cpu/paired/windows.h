// Packs a convolution's windows straight from the tensor. A piece is 32 channels under one tap at one
// position, which is all padding or none.
#pragma once

#include "baton/engine/backends/cpu/paired/packing.h"

namespace baton::cpu::BATON_ISA {

/// The pieces of one column of the windows' matrix, from a position on.
class Pieces {
 public:
  Pieces(const PanelProduct& product, int64_t position, int64_t column)
      : windows_(*product.windows),
        data_(product.a.data + (column % windows_.channels)),
        line_tap_(column / windows_.channels / windows_.taps),
        shift_((column / windows_.channels % windows_.taps * windows_.dilation) - windows_.padding),
        x_(position % windows_.out_width),
        line_(position / windows_.out_width % windows_.out_lines),
        sample_(position / windows_.out_width / windows_.out_lines) {}

  /// Where the next ones lie if the line went on, which is near enough for fetching them.
  Region region(int64_t count, int64_t length) const {
    return {line_start(greater(0, source())) + (((x_ * windows_.step) + shift_) * windows_.stride), count,
            length, windows_.step * windows_.stride};
  }

  /// The next so many, and zeros after those.
  std::array<const float*, kGroup> take(int64_t count) {
    alignas(64) static constexpr std::array<float, kGroup> kZeros{};
    std::array<const float*, kGroup> pieces;
    int64_t done = 0;
    while (done < count) {
      const int64_t width = source() < 0 ? 0 : windows_.in_width;
      const float* start = line_start(greater(0, source()));
      const int64_t end = lesser(count, done + windows_.out_width - x_);
      int64_t at = (x_ * windows_.step) + shift_;
      x_ += end - done;
      for (; done < end; ++done, at += windows_.step)
        pieces[done] = at >= 0 && at < width ? start + (at * windows_.stride) : kZeros.data();
      if (x_ < windows_.out_width) continue;
      x_ = 0;
      if (++line_ < windows_.out_lines) continue;
      line_ = 0;
      ++sample_;
    }
    for (; done < kGroup; ++done) pieces[done] = kZeros.data();
    return pieces;
  }

 private:
  int64_t source() const { return windows_.lines[(line_ * windows_.line_taps) + line_tap_]; }
  const float* line_start(int64_t line) const {
    return data_ + (((sample_ * windows_.in_lines) + line) * windows_.in_width * windows_.stride);
  }

  const Unfolding windows_;
  const float* data_;
  int64_t line_tap_, shift_;
  int64_t x_, line_, sample_;
};

/// For the rows from `top` on, which are positions. Returns what the next rows will read anew.
template <typename Unit>
[[gnu::noinline, gnu::flatten]] Region pack_positions(const PanelProduct& product, int64_t top,
                                                      int64_t rows) {
  const int64_t groups = groups_of(product.depth);
  const int64_t position = product.first_position + top;
  for (int64_t group = 0; group < groups; ++group) {
    const auto pieces = Pieces(product, position, product.first_column + (group * kGroup)).take(rows);
    for (int64_t row = 0; row < kSide; ++row) {
      store(product.scratch + (((row / kLanes * groups) + group) * kSquare) + (row % kLanes * kLanes),
            to_words<Unit::term_in>(load(pieces[row]), load(pieces[row] + kLanes)));
    }
  }
  const int64_t length = lesser(product.depth, product.windows->channels);
  return Pieces(product, position + kSide, product.first_column + product.depth - length)
      .region(kSide, length);
}

/// The same where the rows are channels under a tap, and the positions are the depth.
template <typename Unit>
[[gnu::noinline, gnu::flatten]] Region pack_channels(const PanelProduct& product, int64_t top) {
  const int64_t groups = groups_of(product.depth);
  Pieces column(product, product.first_position, product.first_column + top);
  for (int64_t group = 0; group < groups; ++group) {
    const auto pieces = column.take(lesser(kGroup, product.depth - (group * kGroup)));
    for (int64_t half = 0; half < 2; ++half) {
      const auto term = [&](int index) { return load(pieces[Unit::term_in(index)] + (half * kLanes)); };
      Square square;
      BATON_UNROLL
      for (int i = 0; i < kLanes; ++i) square[i] = to_words<interleaved>(term(2 * i), term((2 * i) + 1));
      write_square<turns_square<Unit>(false, true)>(square,
                                                    product.scratch + (((half * groups) + group) * kSquare));
    }
  }
  const bool is_last = top + kSide >= product.rows;
  return Pieces(product, product.first_position + (is_last ? product.depth : 0),
                product.first_column + (is_last ? 0 : top + kSide))
      .region(product.depth, kSide);
}

}  // namespace baton::cpu::BATON_ISA
