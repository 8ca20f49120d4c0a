// Convolutions through cuDNN's graph API. Its heuristics choose the engine from the shapes, so runs repeat;
// timing the engines would not.
#pragma once

#include "baton/engine/backends/cuda/cuda_device.h"

struct cudnnContext;  // NOLINT(readability-identifier-naming)

namespace baton::gpu {

class Convolutions {
 public:
  explicit Convolutions(CudaDevice& device);

  /// It must be called first. Throws Code::unsupported if a part of cuDNN is missing.
  static std::string version();
  std::optional<LibraryPlan> plan(const LibraryConvolution& convolution) const;

 private:
  CudaDevice& device_;
  std::shared_ptr<cudnnContext> handle_;
};

}  // namespace baton::gpu
