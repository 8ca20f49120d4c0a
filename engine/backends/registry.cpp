// The registry: the back ends by name. runtime/backend.h declares its functions, so that the runtime can ask
// for a back end without including one.
#include <algorithm>
#include "baton/engine/backends/cpu/cpu_backend.h"
#include "baton/engine/backends/gpu/loader.h"
#include "baton/engine/runtime/backend.h"

namespace baton {

Names gpu_backend_names() { return {"cuda", "cuda-tf32", "cuda-bf16"}; }

std::string current_backend_name(std::string_view name) {
  return std::string(name == "onednn" ? "cpu" : name);
}

Names backend_names() { return {"cpu", "eigen"}; }

std::unique_ptr<Backend> make_backend(std::string_view name, int threads, int gpu) {
  const std::string chosen = name == "auto" ? "cpu" : current_backend_name(name);
  if (chosen == "cpu") return cpu::make_cpu_backend(threads);
  if (chosen == "eigen") return cpu::make_eigen_backend(threads);
  if (chosen == "simulated") return gpu::make_simulated_backend();
  Names known = gpu_backend_names();
  if (std::ranges::count(known, chosen) > 0) return gpu::load_cuda_backend(chosen, gpu);
  std::ranges::copy(backend_names(), std::back_inserter(known));
  throw error(Code::unsupported, "back end '{}' is not in this build", name).hint(suggest(name, known));
}

}  // namespace baton
