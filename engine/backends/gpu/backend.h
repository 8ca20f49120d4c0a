// The back end over a Device.
#pragma once

#include "baton/engine/backends/gpu/plain/plain.h"

namespace baton::gpu {

/// `name` is the back end's. The kernels must have been compiled for the device.
std::unique_ptr<Backend> make_backend(std::string name, std::shared_ptr<Device> device, PlainKernels kernels);

}  // namespace baton::gpu
