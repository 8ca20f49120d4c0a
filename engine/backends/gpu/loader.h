// Finds the CUDA back end at run time, so that no program needs CUDA in order to start.
#pragma once

#include "baton/engine/runtime/backend.h"

namespace baton::gpu {

/// `name` is one of gpu_backend_names(). Throws Code::unsupported, with the reason, if it cannot run here.
///
/// With BATON_SIMULATED_GPU in the environment, a simulator stands in. Its value may list flaws, as in
/// "memory=64MiB lasts=1000 wrong".
std::unique_ptr<Backend> load_cuda_backend(const std::string& name, int index);

std::unique_ptr<Backend> make_simulated_backend();

/// What libbaton_cuda.so gives, under the name "baton_cuda_backend". It throws if the versions differ.
using CudaFactory = Backend* (*)(const char* version, const char* name, int index);

}  // namespace baton::gpu
