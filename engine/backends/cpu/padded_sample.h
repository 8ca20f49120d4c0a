// The tables with which a depthwise convolution reads one sample, for any number of spatial axes.
//
// The input's gradient of a strided convolution slides over values that are spaced out with zeros. Those
// zeros are never stored or multiplied. Instead the windows fall into phases, and each phase has only the
// taps that meet values.
#pragma once

#include <utility>
#include <vector>

#include "baton/engine/backends/cpu/packed_matrix.h"
#include "baton/engine/runtime/geometry.h"

namespace baton::cpu {

class PaddedSample {
 public:
  using Table = std::vector<std::int32_t>;

  /// `spacing` is the distance between two inputs along each axis.
  PaddedSample(const Window& window, const Ints& spacing, bool rounds_to_bf16);

  /// The runs of output positions that make one task each.
  int64_t bands() const { return std::ssize(bands_); }
  int64_t scratch_floats() const;
  /// The window's taps in the order in which a task wants their weights.
  const Table& tap_order() const { return tap_order_; }

  /// For a band that is counted over the batch: its task, and the first of its elements in the output.
  std::pair<Depthwise, int64_t> task(int64_t band, const float* x, float* scratch) const;

 private:
  struct Band {
    Range rows;
    /// Of the padded copy.
    Range places;
    std::vector<Depthwise::Phase> phases;
  };

  /// Takes each window's start and phase, and the taps' phases in their order.
  void add_band(Range rows, const Table& starts, const Table& phases, const Table& tap_phases);

  int64_t channels_;
  int64_t inputs_;
  bool rounds_to_bf16_;
  /// These are as in Depthwise, for all bands.
  Table sources_ = {0};
  Table starts_;
  Table targets_;
  Table distances_;
  Table tap_order_;
  std::vector<Band> bands_;
};

}  // namespace baton::cpu
