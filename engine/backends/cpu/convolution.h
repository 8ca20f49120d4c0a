// The ways to compute a convolution. Which one runs depends on the node and its shapes alone.
#pragma once

#include <optional>
#include "baton/engine/backends/cpu/kernels.h"
#include "baton/engine/runtime/convolution_shape.h"

namespace baton::cpu {

struct Convolution : ConvolutionShape {
  using ConvolutionShape::ConvolutionShape;

  /// The input's gradient is a convolution of the output's, with the taps reversed. This is its window, if
  /// the output is first spread out by the strides.
  Window reversed_window() const;
};

/// For any shape: a product with the matrix of the windows, of which only a block exists at a time.
Kernel unfolded_convolution(const Convolution& convolution, Machine machine);
Kernel depthwise_convolution(const Convolution& convolution, Machine machine);
/// These give nothing unless they apply and save work.
std::optional<Kernel> direct_convolution(const Convolution& convolution, Machine machine);
std::optional<Kernel> winograd_convolution(const Convolution& convolution, Machine machine);

}  // namespace baton::cpu
