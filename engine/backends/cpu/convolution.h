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

/// For a `Method` that has scratch_bytes(), correlate() for the weights' gradient, and filter() for the other
/// directions, which announces its results.
template <typename Method>
Kernel convolution_kernel(const Convolution& convolution, Machine machine) {
  const auto method = std::make_shared<const Method>(convolution, machine);
  const bool correlates = convolution.direction == Convolution::Direction::to_weights;
  return {.run = std::bind_front(correlates ? &Method::correlate : &Method::filter, method),
          .scratch_bytes = method->scratch_bytes(),
          .announces = !correlates};
}

/// For any shape: a product with the matrix of the windows, of which only a block exists at a time.
Kernel unfolded_convolution(const Convolution& convolution, Machine machine);
Kernel depthwise_convolution(const Convolution& convolution, Machine machine);
/// These give nothing unless they apply and save work.
std::optional<Kernel> direct_convolution(const Convolution& convolution, Machine machine);
std::optional<Kernel> winograd_convolution(const Convolution& convolution, Machine machine);

}  // namespace baton::cpu
