// In place of all other sources for GPUs, in a browser.
#include "baton/engine/backends/gpu/loader.h"

namespace baton::gpu {

std::unique_ptr<Backend> make_simulated_backend() { throw error(Code::unsupported, "a browser has no CUDA"); }

std::unique_ptr<Backend> load_cuda_backend(const std::string& /*name*/, int /*index*/) {
  return make_simulated_backend();
}

}  // namespace baton::gpu
