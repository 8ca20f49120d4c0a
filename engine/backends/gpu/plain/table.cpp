#include "baton/engine/backends/gpu/plain/kernels.h"

namespace baton::gpu::BATON_TARGET {

PlainKernels plain_kernels() {
  PlainKernels all{.copy = copy_together,
                   .pack = pack_values,
                   .unpack = unpack_values,
                   .reached = reached,
                   .take_norms = take_norms,
                   .take_steps = take_steps};
  for (const auto family : {elementwise_kernels, layout_kernels, reduce_kernels, normalization_kernels,
                            product_kernels, pool_kernels})
    all.table.merge(family());
  return all;
}

}  // namespace baton::gpu::BATON_TARGET
