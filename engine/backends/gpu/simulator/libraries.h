// What cuBLAS and cuDNN compute, in the plainest way. The tensors are in the order of LibraryPlan::start, and
// each result is multiplied by `factor`.
#pragma once

#include "baton/engine/backends/gpu/library.h"

namespace baton::gpu {

void multiply_as_blas(const BlasCall& call, const std::array<std::byte*, 4>& tensors, double factor);
void convolve_as_cudnn(const LibraryConvolution& convolution, const std::array<std::byte*, 4>& tensors,
                       double factor);

}  // namespace baton::gpu
