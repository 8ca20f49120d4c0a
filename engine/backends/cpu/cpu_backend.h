// The two CPU back ends. They share a thread pool design and all kernels but products and convolutions.
#pragma once

#include <memory>
#include <string>

#include "baton/engine/backends/cpu/kernels.h"

namespace baton::cpu {

/// What a back end takes from its library.
struct Library {
  std::string name;
  GemmFunction gemm = nullptr;
  /// These take the place of portable kernels.
  KernelTable kernels;
  void (*forget_kernels)() = [] {};
};

std::unique_ptr<Backend> make_cpu_backend(Library library, int threads);

std::unique_ptr<Backend> make_eigen_backend(int threads);
/// Only in builds with oneDNN.
std::unique_ptr<Backend> make_onednn_backend(int threads);

}  // namespace baton::cpu
