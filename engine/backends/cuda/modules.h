// Loads generated kernels onto the GPU, and starts them.
#pragma once

#include "baton/engine/backends/cuda/cuda_device.h"
#include "baton/engine/backends/cuda/nvrtc.h"

namespace baton::gpu {

class Modules {
 public:
  Modules(CudaDevice& device, int capability)
      : device_(device), capability_(capability), cache_(CodeCache::usual_folder()) {}

  std::vector<Program> load(const std::vector<Source>& sources,
                            const std::function<void()>& still_working) const;

 private:
  CudaDevice& device_;
  int capability_;
  CodeCache cache_;
};

}  // namespace baton::gpu
