// Conv, ConvInputGrad or ConvWeightGrad, by the shapes of the forward convolution.
#pragma once

#include <optional>
#include "baton/engine/primitives/window.h"
#include "baton/engine/runtime/geometry.h"

namespace baton {

struct ConvolutionShape {
  enum class Direction : uint8_t { forward, to_input, to_weights };

  explicit ConvolutionShape(const KernelRequest& request);

  int64_t weight_count() const { return filters * patch(); }
  /// The inputs that one filter reads at one position.
  int64_t patch() const { return window.channels / groups * window.taps(); }
  bool is_depthwise() const { return groups > 1 && groups == filters && groups == window.channels; }

  /// For a pointwise one.
  std::optional<Product> as_product() const;

  Direction direction;
  Window window;
  int64_t filters;
  int64_t groups;
  bool has_bias;
};

}  // namespace baton
