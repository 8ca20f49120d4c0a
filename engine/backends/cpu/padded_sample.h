// Copies bands of one sample with their padding, so that each tap of a window lies at a fixed distance from
// the window's start. It takes any number of spatial axes.
#pragma once

#include <vector>

#include "baton/engine/backends/cpu/packed_matrix.h"
#include "baton/engine/primitives/window.h"

namespace baton::cpu {

class PaddedSample {
 public:
  using Table = std::vector<std::int32_t>;

  /// A band's windows: their starts in its copy, and their positions over the batch.
  struct Windows {
    const std::int32_t* starts;
    Range positions;
  };

  explicit PaddedSample(const Window& window);

  /// Of one sample.
  int64_t bands() const { return std::ssize(bands_); }
  int64_t copy_floats() const { return copy_floats_; }
  /// From a window's start to each of its values, in the order of a filter's weights.
  const Table& distances() const { return distances_; }

  /// For a band that is counted over the batch. `x` and the copy are channels-last.
  Windows copy(int64_t band, const float* x, float* to) const;

 private:
  /// Floats that lie side by side in the sample and in a copy.
  struct Piece {
    int64_t from, to, count;
  };
  struct Band {
    Range windows;
    int64_t floats;
    std::vector<Piece> pieces;
  };

  /// `sources` has the position at each place of the padded sample, or -1. A window spans `reach` places.
  void add_band(Range windows, const Table& sources, int64_t reach);

  int64_t channels_;
  int64_t inputs_;
  int64_t copy_floats_ = 0;
  Table starts_ = {0};
  Table distances_;
  std::vector<Band> bands_;
};

}  // namespace baton::cpu
