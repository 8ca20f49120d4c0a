// The kernel of a Loop, made of a back end's own kernels.
#pragma once

#include "baton/engine/runtime/backend.h"

namespace baton {

bool is_loop(std::string_view primitive);

/// Of the request's loop_of(). The body's arena is the kernel's scratch space.
Kernel prepare_loop(Backend& backend, const KernelRequest& request);

}  // namespace baton
