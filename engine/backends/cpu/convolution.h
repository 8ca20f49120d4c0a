// What the ways to compute a convolution share. Which one runs depends on the node and its shapes alone.
#pragma once

#include <optional>
#include "baton/engine/backends/cpu/kernels.h"
#include "baton/engine/runtime/convolution_shape.h"

namespace baton::cpu {

struct Convolution : ConvolutionShape {
  using ConvolutionShape::ConvolutionShape;

  /// From PyTorch's [filter, channel, tap] to what the routines read: [channel, tap, filter], or for the
  /// input's gradient [filter, tap, channel].
  void pack(const Routines& routines, const float* weights, float* packed) const;
  void unpack(const Routines& routines, const float* packed, float* weights) const;
};

/// For the shapes that have a way of their own: pointwise, depthwise, Winograd's, and few channels.
std::optional<Kernel> special_convolution(const Convolution& convolution, Machine machine);
/// For any shape.
Kernel direct_convolution(const Convolution& convolution, Machine machine);
/// Nothing unless it applies and saves work.
std::optional<Kernel> winograd_convolution(const Convolution& convolution, Machine machine);

}  // namespace baton::cpu
