#include "baton/engine/backends/cpu/convolution.h"

#include "baton/engine/backends/cpu/blocked_product.h"

namespace baton::cpu {
namespace {

Kernel any_convolution(const KernelRequest& request, Machine machine) {
  const Convolution convolution(request);
  if (const auto product = convolution.as_product()) return product_kernel(*product, machine);
  if (convolution.is_depthwise()) return depthwise_convolution(convolution, machine);
  if (auto kernel = winograd_convolution(convolution, machine)) return *std::move(kernel);
  if (auto kernel = direct_convolution(convolution, machine)) return *std::move(kernel);
  return unfolded_convolution(convolution, machine);
}

}  // namespace

Window Convolution::reversed_window() const {
  Window reversed = window;
  std::swap(reversed.input, reversed.output);
  reversed.channels = filters;
  for (size_t axis = 0; axis < window.input.size(); ++axis) {
    reversed.pads_begin[axis] =
        ((window.kernel[axis] - 1) * window.dilations[axis]) - window.pads_begin[axis];
    reversed.strides[axis] = 1;
  }
  return reversed;
}

KernelTable conv_kernels() {
  return {{"Conv", any_convolution}, {"ConvInputGrad", any_convolution}, {"ConvWeightGrad", any_convolution}};
}

}  // namespace baton::cpu
