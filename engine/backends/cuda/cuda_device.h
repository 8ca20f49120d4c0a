// One NVIDIA GPU, with cuBLASLt, cuDNN and NVRTC.
#pragma once

#include <cuda_runtime_api.h>
#include "baton/engine/backends/gpu/device.h"

namespace baton::gpu {

/// Throws Code::lost.
void check(cudaError_t status, const char* doing);

class Products;
class Convolutions;
class Modules;

class CudaDevice final : public Device {
 public:
  CudaDevice(int index, bool allows_tf32);
  ~CudaDevice() override;

  /// The one that takes the work now. Each use of the GPU begins with this.
  cudaStream_t stream() const {
    select();
    return streams_.at(current_).get();
  }
  /// The most that a library may take for one call. It follows from the whole memory, so that the choice of
  /// algorithms does not depend on other programs.
  size_t most_workspace_bytes() const { return most_workspace_bytes_; }
  /// Runs a plan once on tensors of these sizes, because a library may still refuse what it has planned.
  bool works(const LibraryPlan& plan, const std::array<size_t, 4>& bytes);

  const Features& features() const override { return features_; }
  std::shared_ptr<std::byte> allocate(size_t bytes) override;
  int64_t free_bytes() const override;
  Pinned pin(size_t bytes) override;
  void copy(std::byte* to, const std::byte* from, size_t bytes) override;
  void copy_beside(std::byte* to, const std::byte* from, size_t bytes) override;
  void mark() override;
  void wait_for_mark() override;
  void wait() override;
  Work capture(std::span<const GraphNode> nodes) override;

 private:
  /// CUDA's calls go to the GPU that their thread has selected last. A failure shows in the next call.
  void select() const { cudaSetDevice(index_); }
  void give_in_streams(std::span<const GraphNode> nodes);

  std::optional<LibraryPlan> make_plan(const BlasCall& call) override;
  std::optional<LibraryPlan> make_plan(const LibraryConvolution& convolution) override;
  std::vector<Program> make_programs(const std::vector<Source>& sources,
                                     const std::function<void()>& still_working) override;

  int index_;
  Features features_;
  size_t most_workspace_bytes_ = 0;
  /// Only a capture uses any but the first.
  std::array<std::shared_ptr<CUstream_st>, kStreams> streams_;
  int current_ = 0;
  bool is_capturing_ = false;
  std::shared_ptr<CUstream_st> beside_;
  std::shared_ptr<CUevent_st> mark_;
  std::unique_ptr<Products> products_;
  std::unique_ptr<Convolutions> convolutions_;
  std::unique_ptr<Modules> modules_;
};

}  // namespace baton::gpu
