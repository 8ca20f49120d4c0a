#include "baton/engine/cpu/convolution.h"

#include "baton/engine/cpu/products.h"

namespace baton::cpu {

namespace {

using Direction = Convolution::Direction;

Direction direction_of(std::string_view primitive) {
  if (primitive == "Conv") return Direction::forward;
  return primitive == "ConvInputGrad" ? Direction::to_input : Direction::to_weights;
}

std::optional<Kernel> pointwise(const Convolution& convolution, Machine machine) {
  const Window& window = convolution.window;
  if (convolution.groups > 1 || window.taps() > 1 || element_count(window.strides) > 1 ||
      window.input != window.output)
    return std::nullopt;
  const int64_t positions = window.samples * window.input_positions();
  const int64_t filters = convolution.filters;
  if (convolution.direction == Direction::forward)
    return product_kernel({1, positions, filters, window.channels, false, true}, machine);
  if (convolution.direction == Direction::to_input)
    return product_kernel({1, positions, window.channels, filters}, machine);
  return product_kernel({1, filters, window.channels, positions, true, false}, machine);
}

Kernel any_convolution(const KernelRequest& request, Machine machine) {
  const Convolution convolution(request);
  std::optional<Kernel> special = special_convolution(convolution, machine);
  return special ? *std::move(special) : direct_convolution(convolution, machine);
}

}  // namespace

Convolution::Convolution(const KernelRequest& request)
    : direction(direction_of(request.primitive)),
      window((direction == Direction::to_input ? request.outputs[0]
                                               : request.inputs[direction == Direction::forward ? 0 : 1])
                 .shape,
             request.attributes),
      filters((direction == Direction::to_weights ? request.outputs[0] : request.inputs[1]).shape[0]),
      groups(request.attributes.integer("groups")),
      has_bias(request.inputs.size() == 3) {}

void Convolution::pack(const Routines& routines, const float* weights, float* packed) const {
  const int64_t size = patch();
  if (direction != Direction::to_input || is_depthwise())
    return routines.transpose({filters, size, weights, size, packed, filters});
  const int64_t taps = window.taps();
  for (int64_t at = 0; at < filters * size; at += size)
    routines.transpose({size / taps, taps, weights + at, taps, packed + at, size / taps});
}

void Convolution::unpack(const Routines& routines, const float* packed, float* weights) const {
  routines.transpose({patch(), filters, packed, filters, weights, patch()});
}

std::optional<Kernel> special_convolution(const Convolution& convolution, Machine machine) {
  constexpr int64_t kFewChannels = 4;
  if (auto kernel = pointwise(convolution, machine)) return kernel;
  if (auto kernel = winograd_convolution(convolution, machine)) return kernel;

  if (convolution.is_depthwise() || convolution.window.channels < kFewChannels)
    return direct_convolution(convolution, machine);
  return std::nullopt;
}

KernelTable conv_kernels() {
  return {{"Conv", any_convolution}, {"ConvInputGrad", any_convolution}, {"ConvWeightGrad", any_convolution}};
}

}  // namespace baton::cpu
