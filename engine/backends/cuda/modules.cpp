#include "baton/engine/backends/cuda/modules.h"

#include <cuda.h>
#include <dlfcn.h>

namespace baton::gpu {
namespace {

/// The driver is not linked, so that this library loads without one and can say so.
template <typename Function>
Function* of_driver(const char* name) {
  static void* const driver = dlopen("libcuda.so.1", RTLD_NOW);
  void* function = driver == nullptr ? nullptr : dlsym(driver, name);
  if (function == nullptr) throw error(Code::unsupported, "the NVIDIA driver has no {}", name);
  return reinterpret_cast<Function*>(function);
}
#define BATON_DRIVER(function) of_driver<decltype(function)>(#function)

void require(CUresult status, Code code, const char* doing) {
  if (status == CUDA_SUCCESS) return;
  const char* text = "an unknown error";
  BATON_DRIVER(cuGetErrorString)(status, &text);
  throw error(code, "the GPU failed in {} a generated kernel: {}", doing, text);
}

}  // namespace

std::vector<Program> Modules::load(const std::vector<Source>& sources,
                                   const std::function<void()>& still_working) const {
  const std::vector<std::string> codes = cache_.code_of(sources, capability_, still_working);
  std::vector<Program> programs;
  for (const Source& source : sources) {
    CUmodule loaded = nullptr;
    require(BATON_DRIVER(cuModuleLoadData)(&loaded, codes[programs.size()].data()), Code::unsupported,
            "loading");
    const std::shared_ptr<CUmod_st> module(loaded, BATON_DRIVER(cuModuleUnload));
    CUfunction function = nullptr;
    require(BATON_DRIVER(cuModuleGetFunction)(&function, loaded, source.name.c_str()), Code::unsupported,
            "loading");
    const auto shared_bytes = static_cast<int>(source.shared_bytes);
    require(BATON_DRIVER(cuFuncSetAttribute)(function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                             shared_bytes),
            Code::unsupported, "loading");
    programs.emplace_back([this, module, function, shared_bytes, threads = source.threads,
                           launch = BATON_DRIVER(cuLaunchKernel)](int64_t blocks,
                                                                  std::span<const uint64_t> arguments) {
      void* all = const_cast<uint64_t*>(arguments.data());
      require(launch(function, blocks, 1, 1, threads, 1, 1, shared_bytes, device_.stream(), &all, nullptr),
              Code::lost, "starting");
    });
  }
  return programs;
}

}  // namespace baton::gpu
