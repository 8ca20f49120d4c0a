#include "baton/engine/backends/cpu/convolution.h"

#include "baton/engine/backends/cpu/products.h"

namespace baton::cpu {

namespace {

Kernel any_convolution(const KernelRequest& request, Machine machine) {
  const Convolution convolution(request);
  std::optional<Kernel> special = special_convolution(convolution, machine);
  return special ? *std::move(special) : direct_convolution(convolution, machine);
}

}  // namespace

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
  if (const auto product = convolution.as_product()) return product_kernel(*product, machine);
  if (auto kernel = winograd_convolution(convolution, machine)) return kernel;

  if (convolution.is_depthwise() || convolution.window.channels < kFewChannels)
    return direct_convolution(convolution, machine);
  return std::nullopt;
}

KernelTable conv_kernels() {
  return {{"Conv", any_convolution}, {"ConvInputGrad", any_convolution}, {"ConvWeightGrad", any_convolution}};
}

}  // namespace baton::cpu
