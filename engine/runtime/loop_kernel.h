// The kernel of a Loop, made of a back end's own kernels.
#pragma once

#include "baton/engine/runtime/backend.h"

namespace baton {

bool is_loop(std::string_view primitive);

/// Of the request's loop_of(). The body's arena is the kernel's scratch space.
Kernel prepare_loop(Backend& backend, const KernelRequest& request);

/// One kernel for all that the back end makes of a node when it lowers a graph.
Kernel prepare_lowered(Backend& backend, const KernelRequest& request);

}  // namespace baton
