// The kernels of the nodes that lowering leaves in a graph: calls of a library, and generated code.
#pragma once

#include "baton/engine/backends/gpu/plain/plain.h"

namespace baton::gpu {

bool is_lowered(std::string_view primitive);
Kernel lowered_kernel(const KernelRequest& request, Machine machine);

}  // namespace baton::gpu
