// The families of CPU kernels. Each adds one factory for each of its primitives to a back end's table.
#pragma once

#include <map>
#include <string_view>

#include "baton/engine/backends/cpu/narrow_routines.h"
#include "baton/engine/backends/cpu/routines.h"
#include "baton/engine/backends/cpu/thread_pool.h"
#include "baton/engine/runtime/geometry.h"

namespace baton::cpu {

/// What a kernel computes with. It outlives the kernels.
struct Machine {
  ThreadPool* pool;
  const Routines* routines;
  const NarrowRoutines* narrow;
  /// For the precision that the node asks for.
  const Multiplier* multiplier;
  /// For a kernel that is made of others.
  Backend* backend;

  bool is_bf16() const { return multiplier != &routines->float32; }
};

using KernelFactory = Kernel (*)(const KernelRequest&, Machine);
using KernelTable = std::map<std::string_view, KernelFactory>;

KernelTable arithmetic_kernels();
KernelTable function_kernels();
KernelTable layout_kernels();
KernelTable indexing_kernels();
KernelTable reduce_kernels();
KernelTable pool_kernels();
KernelTable batch_norm_kernels();
KernelTable normalization_kernels();
KernelTable box_kernels();
KernelTable mask_kernels();
KernelTable cache_writing_kernels();
// These are for `cpu` alone, and the last for `eigen`.
KernelTable matmul_kernels();
KernelTable conv_kernels();
KernelTable attention_kernels();
KernelTable recurrent_kernels();
KernelTable fused_kernels();
KernelTable fused_sum_kernels();
KernelTable head_kernels();
KernelTable head_class_kernels();
KernelTable cached_attention_kernels();
KernelTable eigen_kernels();

/// The tensors may be references.
std::vector<Digest> digests(ThreadPool& pool, const std::vector<Tensor>& tensors);
void apply_updates(ThreadPool& pool, std::span<const ParameterUpdate> updates);

constexpr size_t float_bytes(int64_t count) { return static_cast<size_t>(count) * sizeof(float); }

}  // namespace baton::cpu
