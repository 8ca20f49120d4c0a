// The geometry of a sliding window over one to three spatial axes, shared by convolution and pooling.
#pragma once

#include "baton/engine/base/attributes.h"

namespace baton {

struct Window {
  /// `input` is channels-last: [samples, spatial..., channels]. The attributes are `kernel`, `strides`,
  /// `dilations`, `pads` (all beginnings, then all ends) and optionally `ceil`. Throws if the window does not
  /// fit.
  Window(const Shape& input, const Attributes& attributes);

  Shape output_shape(int64_t output_channels) const;
  int64_t input_positions() const { return element_count(input); }
  int64_t output_positions() const { return element_count(output); }
  int64_t taps() const { return element_count(kernel); }

  int64_t samples = 0;
  int64_t channels = 0;
  // One element for each spatial axis.
  Ints input, output, kernel, strides, dilations, pads_begin, pads_end;
};

/// Throws unless the attributes of a Window are complete and within their ranges, for `rank` spatial axes.
void check_window_attributes(const Attributes& attributes, size_t rank);

}  // namespace baton
