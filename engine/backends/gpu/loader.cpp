#include "baton/engine/backends/gpu/loader.h"

#include <dlfcn.h>
#include <cstdlib>
#include <sstream>
#include "baton/engine/backends/gpu/backend.h"
#include "baton/engine/backends/gpu/simulator/simulator.h"
#include "baton/engine/base/units.h"
#include "baton/engine/platform/system.h"

namespace baton::gpu {
namespace {

constexpr const char* kPlugin = "libbaton_cuda.so";

Simulator::Options options_in(const std::string& text) {
  Simulator::Options options;
  std::istringstream words(text);
  for (std::string word; words >> word;) {
    const std::string value = word.substr(word.find('=') + 1);
    if (word.starts_with("memory=")) options.memory_bytes = parse_bytes(value);
    if (word.starts_with("lasts=")) options.lasts = static_cast<int64_t>(parse_number(value));
    if (word.starts_with("compiler=")) options.compiler = value;
    if (word.starts_with("log=")) options.log_folder = value;
    options.multiplies_wrongly |= word == "wrong";
    options.convolves_wrongly |= word == "wrong-convolutions";
    options.refuses |= word == "refuses";
  }
  return options;
}

/// In a build and in an installation, it is in `lib` beside `bin`. The C API's library has it beside itself.
std::filesystem::path plugin_file() {
  Dl_info own{};
  dladdr(reinterpret_cast<void*>(&plugin_file), &own);
  for (const std::filesystem::path& folder :
       {own_executable().parent_path() / "../lib",
        std::filesystem::path(own.dli_fname == nullptr ? "" : own.dli_fname).parent_path()}) {
    if (std::error_code ignored; folder.is_absolute() && std::filesystem::exists(folder / kPlugin, ignored))
      return folder / kPlugin;
  }
  return kPlugin;
}

}  // namespace

std::unique_ptr<Backend> make_simulated_backend() {
  return make_backend("simulated", std::make_shared<Simulator>(Simulator::Options{}), host::plain_kernels());
}

std::unique_ptr<Backend> load_cuda_backend(const std::string& name, int index) {
  if (const char* words = std::getenv("BATON_SIMULATED_GPU")) {
    Simulator::Options options = options_in(words);
    options.allows_tf32 = name == "cuda-tf32";
    return make_backend(name, std::make_shared<Simulator>(options), host::plain_kernels());
  }
  // The driver is looked for first, because the libraries take long to load.
  if (dlopen("libcuda.so.1", RTLD_NOW) == nullptr)
    throw error(Code::unsupported, "this machine has no NVIDIA driver (libcuda.so.1)")
        .hint("install it, or use another back end");
  void* plugin = dlopen(plugin_file().c_str(), RTLD_NOW);
  void* factory = plugin == nullptr ? nullptr : dlsym(plugin, "baton_cuda_backend");
  if (factory == nullptr) {
    throw error(Code::unsupported, "the CUDA back end cannot be loaded: {}", dlerror())
        .hint(
            "it is built where the CUDA toolkit and cuDNN are, and needs cuBLAS, cuDNN and NVRTC on the "
            "library "
            "path");
  }
  return std::unique_ptr<Backend>(reinterpret_cast<CudaFactory>(factory)(BATON_VERSION, name.c_str(), index));
}

}  // namespace baton::gpu
