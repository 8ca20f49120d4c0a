// Compiles generated kernels for the host, where code/fibers.h runs them.
#pragma once

#include "baton/engine/backends/gpu/device.h"

namespace baton::gpu {

/// The simulated GPU's addresses have this bit, which no processor maps.
inline constexpr std::uintptr_t kDeviceBit = std::uintptr_t{1} << 54U;

/// `compiler` takes GCC's options. The programs do their work at once. Throws Code::unsupported if it fails.
std::vector<Program> compile_for_host(const std::string& compiler, const std::vector<Source>& sources,
                                      const std::function<void()>& still_working);

}  // namespace baton::gpu
