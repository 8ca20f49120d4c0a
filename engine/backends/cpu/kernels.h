// The families of CPU kernels. Each adds one factory for each of its primitives to a back end's table.
#pragma once

#include <map>
#include <string_view>

#include <algorithm>
#include "baton/engine/backends/cpu/routines.h"
#include "baton/engine/backends/cpu/thread_pool.h"
#include "baton/engine/runtime/geometry.h"

namespace baton::cpu {

/// What a kernel computes with. It outlives the kernels.
struct Machine {
  ThreadPool* pool;
  const Routines* routines;
  /// The library's, which is made for large matrices.
  GemmFunction large_gemm;

  /// The least side of a product that goes to the library.
  static constexpr int64_t kLarge = 512;

  void gemm(const Gemm& product) const {
    (std::min({product.rows, product.columns, product.depth}) >= kLarge ? large_gemm
                                                                        : routines->direct_gemm)(product);
  }
};

using KernelFactory = Kernel (*)(const KernelRequest&, Machine);
using KernelTable = std::map<std::string_view, KernelFactory>;

KernelTable arithmetic_kernels();
KernelTable function_kernels();
KernelTable layout_kernels();
KernelTable indexing_kernels();
KernelTable reduce_kernels();
KernelTable matmul_kernels();
KernelTable conv_kernels();
KernelTable pool_kernels();
KernelTable normalization_kernels();
KernelTable box_kernels();
KernelTable mask_kernels();

/// The tensor may be a reference.
double squared_norm(ThreadPool& pool, const Tensor& values);
void apply_update(ThreadPool& pool, const UpdateRule& rule, const UpdateBuffers& buffers);

constexpr size_t float_bytes(int64_t count) { return static_cast<size_t>(count) * sizeof(float); }

}  // namespace baton::cpu
