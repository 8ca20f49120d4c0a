// The two CPU back ends. They share a thread pool design and all kernels but products and convolutions.
#pragma once

#include <memory>
#include <string>

#include "baton/engine/cpu/kernels.h"

namespace baton::cpu {

/// A back end with the portable kernels, except where `replacements` has others.
std::unique_ptr<Backend> make_cpu_backend(std::string name, int threads, GemmFunction gemm,
                                          KernelTable replacements);

std::unique_ptr<Backend> make_eigen_backend(int threads);
/// Only in builds with oneDNN.
std::unique_ptr<Backend> make_onednn_backend(int threads);

}  // namespace baton::cpu
