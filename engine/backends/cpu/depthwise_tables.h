// The tables with which a depthwise convolution reads one sample, for any number of spatial axes.
//
// The input's gradient goes the other way, from the outputs to the inputs. With a stride, only some taps
// reach each input, and inputs that lie a stride apart have the same. So those make a stretch together.
#pragma once

#include <vector>

#include "baton/engine/backends/cpu/packed_matrix.h"
#include "baton/engine/primitives/window.h"

namespace baton::cpu {

class DepthwiseTables {
 public:
  /// A run of a sample's stretches, with all the positions that they write, and the range that they read.
  struct Band {
    Range stretches;
    Range outputs;
    Range inputs;
  };

  /// If it `reverses`, the window's outputs are read and its inputs written. A band has about so many
  /// outputs.
  DepthwiseTables(const Window& window, bool reverses, int64_t band_outputs);

  const std::vector<Band>& bands() const { return bands_; }
  int64_t input_positions() const { return input_positions_; }
  int64_t output_positions() const { return output_positions_; }
  /// The room that Depthwise::addresses needs.
  int64_t most_addresses() const { return most_addresses_; }

  /// It has no tensors yet.
  Depthwise task(const Band& band) const;

 private:
  class Axis;

  void list_lines(const Window& window, bool reverses);
  void add_stretch(const Axis& axis, int64_t first_output, int64_t outputs);
  void list_bands(int64_t together, int64_t band_outputs);
  Range inputs_of(Range stretches) const;

  int64_t input_positions_, output_positions_;
  /// Without its tables, which are these.
  Depthwise shape_;
  std::vector<std::int32_t> lines_ = {0};
  std::vector<Depthwise::Stretch> stretches_;
  std::vector<std::int32_t> runs_;
  std::vector<float> zeros_;
  std::vector<Band> bands_;
  int64_t most_addresses_ = 0;
};

}  // namespace baton::cpu
