// A back end on a simulated GPU, with a way to look at that GPU.
#pragma once

#include "baton/engine/backends/gpu/backend.h"
#include "baton/engine/backends/gpu/simulator/simulator.h"
#include "support/checks.h"

namespace baton::test {

struct SimulatedGpu {
  explicit SimulatedGpu(const gpu::Simulator::Options& options = {})
      : device(std::make_shared<gpu::Simulator>(options)),
        backend(gpu::make_backend("cuda", device, gpu::host::plain_kernels())) {}

  std::shared_ptr<gpu::Simulator> device;
  std::unique_ptr<Backend> backend;
};

}  // namespace baton::test
