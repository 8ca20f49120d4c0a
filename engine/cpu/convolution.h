// What the ways to compute a convolution share. Which one runs depends on the node and its shapes alone.
#pragma once

#include <optional>
#include "baton/engine/cpu/kernels.h"
#include "baton/engine/ops/window.h"

namespace baton::cpu {

/// Conv, ConvInputGrad or ConvWeightGrad, by the shapes of the forward convolution.
struct Convolution {
  enum class Direction : uint8_t { forward, to_input, to_weights };

  explicit Convolution(const KernelRequest& request);

  int64_t weight_count() const { return filters * patch(); }
  /// The inputs that one filter reads at one position.
  int64_t patch() const { return window.channels / groups * window.taps(); }
  bool is_depthwise() const { return groups > 1 && groups == filters && groups == window.channels; }

  /// From PyTorch's [filter, channel, tap] to what the routines read: [channel, tap, filter], or for the
  /// input's gradient [filter, tap, channel].
  void pack(const Routines& routines, const float* weights, float* packed) const;
  void unpack(const Routines& routines, const float* packed, float* weights) const;

  Direction direction;
  Window window;
  int64_t filters;
  int64_t groups;
  bool has_bias;
};

/// For the shapes that have a way of their own: pointwise, depthwise, Winograd's, and few channels.
std::optional<Kernel> special_convolution(const Convolution& convolution, Machine machine);
/// For any shape.
Kernel direct_convolution(const Convolution& convolution, Machine machine);
/// Nothing unless it applies and saves work.
std::optional<Kernel> winograd_convolution(const Convolution& convolution, Machine machine);

}  // namespace baton::cpu
