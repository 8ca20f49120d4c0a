// Gives products and convolutions in float32 the kernel of code/tiled_product.h. The libraries compute those
// without tensor cores, and cuDNN's engines that repeat their bits are among its slowest.
#pragma once

#include "baton/engine/backends/gpu/lowering/rules.h"

namespace baton::gpu {

/// Whether the kernel can do this MatMul, and is given it in place of cuBLAS.
bool goes_in_tiles(const KernelRequest& node, const Target& target);
Replacement tiled_product(const KernelRequest& node);
/// Of a convolution without a bias, or one of its gradients. Nothing if the kernel cannot do it.
Replacement tiled_convolution(const KernelRequest& node, const ConvolutionShape& shape, const Target& target);

}  // namespace baton::gpu
