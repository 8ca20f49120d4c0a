// One NVIDIA GPU, with cuBLAS and cuDNN. All work goes to one stream, and uploads come on a second.
#pragma once

#include <cuda_runtime_api.h>
#include "baton/engine/backends/gpu/device.h"

struct cublasContext;  // NOLINT(readability-identifier-naming)
struct cudnnContext;   // NOLINT(readability-identifier-naming)

namespace baton::gpu {

/// Throws Code::lost.
void check(cudaError_t status, const char* doing);

/// Of products and convolutions. All else is in float32.
enum class Precision : uint8_t { fp32, tf32, bf16 };

/// Nothing if cuDNN has no deterministic algorithm for it.
std::optional<ConvolutionPlan> plan_with_cudnn(cudnnContext* handle, const LibraryConvolution& convolution,
                                               Precision precision, size_t most_workspace_bytes);

/// One thread at a time may use it.
class CudaDevice final : public Device {
 public:
  CudaDevice(int index, Precision precision);

  ~CudaDevice() override { select(); }

  /// Each use of it begins with this.
  cudaStream_t stream() const {
    select();
    return stream_.get();
  }

  std::shared_ptr<std::byte> allocate(size_t bytes) override;
  int64_t free_bytes() const override;
  void copy_in(std::byte* to, std::span<const std::byte> from) override;
  void copy_within(std::byte* to, const std::byte* from, size_t bytes) override;
  void copy_out(std::span<std::byte> to, const std::byte* from) override;

  std::string name() const override { return name_; }
  Fault* fault() override { return static_cast<Fault*>(fault_.get()); }
  void wait() override;
  void multiply(const BlasCall& call, const std::byte* a, const std::byte* b, std::byte* c) override;
  std::optional<ConvolutionPlan> plan(const LibraryConvolution& convolution) override;
  std::function<void()> record(const std::function<void()>& give) override;

 private:
  /// A transfer goes through these in turn, so that the host fills or empties one while another crosses the
  /// bus.
  struct Slot {
    std::shared_ptr<void> pinned;
    /// Uploads land here, since kernels may still be reading their target.
    std::shared_ptr<void> landing;
    std::shared_ptr<CUevent_st> landed;
    std::shared_ptr<CUevent_st> is_free;
  };

  /// CUDA's calls go to the GPU that their thread has selected last. A failure shows in the next call.
  void select() const { cudaSetDevice(index_); }

  int index_;
  /// What cuDNN may take. The planner cannot count that, so it is not offered as free.
  size_t reserve_bytes_ = 0;
  Precision precision_;
  std::string name_;
  std::shared_ptr<CUstream_st> stream_;
  std::shared_ptr<CUstream_st> uploads_;
  std::shared_ptr<void> fault_;
  std::array<Slot, 8> slots_;
  size_t next_slot_ = 0;
  std::shared_ptr<void> workspace_;
  std::shared_ptr<cublasContext> blas_;
  std::shared_ptr<cudnnContext> cudnn_;
};

}  // namespace baton::gpu
