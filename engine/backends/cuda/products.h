// Products through cuBLASLt. Its heuristics choose from the shapes, so runs repeat; timing the choices would
// not.
#pragma once

#include "baton/engine/backends/cuda/cuda_device.h"

struct cublasLtContext;  // NOLINT(readability-identifier-naming)

namespace baton::gpu {

class Products {
 public:
  explicit Products(CudaDevice& device);

  static std::string version();
  std::optional<LibraryPlan> plan(const BlasCall& call) const;

 private:
  CudaDevice& device_;
  std::shared_ptr<cublasLtContext> handle_;
};

}  // namespace baton::gpu
