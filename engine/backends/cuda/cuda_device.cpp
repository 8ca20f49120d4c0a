#include "baton/engine/backends/cuda/cuda_device.h"

#include <cublas_v2.h>
#include <cudnn.h>
#include <algorithm>
#include <climits>
#include <cstring>
#include "baton/engine/base/units.h"

namespace baton::gpu {
namespace {

constexpr size_t kSlotBytes = 1 << 20;
/// With a workspace of its own, cuBLAS allocates nothing while it is recorded, and repeats its bits.
constexpr size_t kWorkspaceBytes = 32 << 20;

void check_blas(cublasStatus_t status, const char* doing) {
  if (status != CUBLAS_STATUS_SUCCESS)
    throw error(Code::lost, "the GPU failed in {}: {}", doing, cublasGetStatusString(status));
}

std::shared_ptr<CUstream_st> new_stream() {
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "making a stream");
  return {stream, cudaStreamDestroy};
}

std::shared_ptr<CUevent_st> new_event() {
  cudaEvent_t event = nullptr;
  check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "making an event");
  return {event, cudaEventDestroy};
}

/// Kernels can address it too, since all 64-bit systems have one address space for both.
std::shared_ptr<void> new_pinned(size_t bytes) {
  void* memory = nullptr;
  check(cudaHostAlloc(&memory, bytes, cudaHostAllocMapped), "pinning memory");
  std::memset(memory, 0, bytes);
  return {memory, cudaFreeHost};
}

/// Freeing it waits for the work that uses it.
std::shared_ptr<void> new_block(size_t bytes) {
  void* memory = nullptr;
  const cudaError_t status = cudaMalloc(&memory, std::max(bytes, kAlignment));
  if (status == cudaErrorMemoryAllocation) {
    cudaGetLastError();
    throw error(Code::lost, "the GPU has no room for {} more", format_bytes(static_cast<double>(bytes)));
  }
  check(status, "allocating memory");
  return {memory, cudaFree};
}

std::string describe(int index) {
  int count = 0;
  if (const cudaError_t status = cudaGetDeviceCount(&count); status != cudaSuccess)
    throw error(Code::unsupported, "CUDA finds no GPU that it can use: {}", cudaGetErrorString(status));
  if (index >= count)
    throw error(Code::unsupported, "there is no GPU {}: CUDA sees {}, counted from 0", index, count);
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, index), "describing itself");
  if ((properties.major * 10) + properties.minor < 75)
    throw error(Code::unsupported, "{} has compute capability {}.{}, and Baton needs 7.5", properties.name,
                properties.major, properties.minor);
  return fmt::format("{} (cuDNN {})", properties.name, cudnnGetVersion());
}

int narrow(int64_t size) {
  if (size > INT_MAX) throw error(Code::limit, "a product with a side of {} is too large for cuBLAS", size);
  return static_cast<int>(size);
}

}  // namespace

void check(cudaError_t status, const char* doing) {
  if (status == cudaSuccess) return;
  cudaGetLastError();
  throw error(Code::lost, "the GPU failed in {}: {}", doing, cudaGetErrorString(status));
}

// For backends/gpu/launch.h.
namespace cuda {

cudaStream_t stream_of(Device& device) { return static_cast<CudaDevice&>(device).stream(); }

void check_launch() { check(cudaGetLastError(), "starting a kernel"); }

}  // namespace cuda

CudaDevice::CudaDevice(int index, Precision precision)
    : index_(index), precision_(precision), name_(describe(index)) {
  check(cudaSetDevice(index), "starting");
  // From the whole memory, so that the choice of algorithms does not depend on other programs.
  size_t free = 0;
  check(cudaMemGetInfo(&free, &reserve_bytes_), "counting its memory");
  reserve_bytes_ = std::min(reserve_bytes_ / 16, size_t{512} << 20U);
  stream_ = new_stream();
  uploads_ = new_stream();
  fault_ = new_pinned(sizeof(Fault));
  for (Slot& slot : slots_) slot = {new_pinned(kSlotBytes), new_block(kSlotBytes), new_event(), new_event()};
  workspace_ = new_block(kWorkspaceBytes);
  cublasHandle_t blas = nullptr;
  check_blas(cublasCreate(&blas), "starting cuBLAS");
  blas_.reset(blas, cublasDestroy);
  // Setting the stream resets the workspace, so it comes first.
  check_blas(cublasSetStream(blas, stream()), "starting cuBLAS");
  check_blas(cublasSetWorkspace(blas, workspace_.get(), kWorkspaceBytes), "starting cuBLAS");
  cudnnHandle_t cudnn = nullptr;
  cudnnStatus_t status = cudnnCreate(&cudnn);
  if (status == CUDNN_STATUS_SUCCESS) {
    cudnn_.reset(cudnn, cudnnDestroy);
    status = cudnnSetStream(cudnn, stream());
  }
  if (status != CUDNN_STATUS_SUCCESS)
    throw error(Code::lost, "the GPU failed in starting cuDNN: {}", cudnnGetErrorString(status));
}

std::shared_ptr<std::byte> CudaDevice::allocate(size_t bytes) {
  select();
  std::shared_ptr<void> block = new_block(bytes);
  auto* start = static_cast<std::byte*>(block.get());
  return {start, [this, owner = shared_from_this(), block = std::move(block)](std::byte*) mutable {
            select();
            block.reset();
          }};
}

int64_t CudaDevice::free_bytes() const {
  select();
  size_t free = 0;
  size_t total = 0;
  check(cudaMemGetInfo(&free, &total), "counting its memory");
  return std::max<int64_t>(1, static_cast<int64_t>(free) - static_cast<int64_t>(reserve_bytes_));
}

void CudaDevice::copy_in(std::byte* to, std::span<const std::byte> from) {
  select();
  for (size_t done = 0; done < from.size(); done += kSlotBytes) {
    const size_t bytes = std::min(kSlotBytes, from.size() - done);
    const Slot& slot = slots_.at(next_slot_++ % slots_.size());
    check(cudaEventSynchronize(slot.is_free.get()), "an upload");
    std::memcpy(slot.pinned.get(), &from[done], bytes);
    check(
        cudaMemcpyAsync(slot.landing.get(), slot.pinned.get(), bytes, cudaMemcpyHostToDevice, uploads_.get()),
        "an upload");
    check(cudaEventRecord(slot.landed.get(), uploads_.get()), "an upload");
    check(cudaStreamWaitEvent(stream(), slot.landed.get(), 0), "an upload");
    copy_within(to + done, static_cast<std::byte*>(slot.landing.get()), bytes);
    check(cudaEventRecord(slot.is_free.get(), stream()), "an upload");
  }
}

void CudaDevice::copy_within(std::byte* to, const std::byte* from, size_t bytes) {
  if (bytes > 0 && to != from)
    check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToDevice, stream()), "a copy");
}

// The stream has waited for every upload, so it may write to the pinned buffers.
void CudaDevice::copy_out(std::span<std::byte> to, const std::byte* from) {
  const size_t pieces = (to.size() + kSlotBytes - 1) / kSlotBytes;
  const auto size_of_piece = [&](size_t piece) {
    return std::min(kSlotBytes, to.size() - (piece * kSlotBytes));
  };
  for (size_t asked = 0, taken = 0; taken < pieces; ++taken) {
    for (; asked < std::min(pieces, taken + slots_.size()); ++asked) {
      const Slot& slot = slots_.at(asked % slots_.size());
      check(cudaMemcpyAsync(slot.pinned.get(), from + (asked * kSlotBytes), size_of_piece(asked),
                            cudaMemcpyDeviceToHost, stream()),
            "a download");
      check(cudaEventRecord(slot.is_free.get(), stream()), "a download");
    }
    const Slot& slot = slots_.at(taken % slots_.size());
    check(cudaEventSynchronize(slot.is_free.get()), "its work");
    std::memcpy(&to[taken * kSlotBytes], slot.pinned.get(), size_of_piece(taken));
  }
  wait();
}

void CudaDevice::wait() {
  check(cudaStreamSynchronize(stream()), "its work");
  raise(*fault());
}

void CudaDevice::multiply(const BlasCall& call, const std::byte* a, const std::byte* b, std::byte* c) {
  select();
  constexpr std::array kComputeTypes = {CUBLAS_COMPUTE_32F, CUBLAS_COMPUTE_32F_FAST_TF32,
                                        CUBLAS_COMPUTE_32F_FAST_16BF};
  const cublasComputeType_t compute = kComputeTypes.at(static_cast<size_t>(precision_));
  const cublasOperation_t left = call.transpose_a ? CUBLAS_OP_T : CUBLAS_OP_N;
  const cublasOperation_t right = call.transpose_b ? CUBLAS_OP_T : CUBLAS_OP_N;
  const float one = 1;
  const float zero = 0;
  const auto [m, n, k, lda, ldb, ldc] = std::array{narrow(call.m),   narrow(call.n),   narrow(call.k),
                                                   narrow(call.lda), narrow(call.ldb), narrow(call.ldc)};
  check_blas(call.batch == 1
                 ? cublasGemmEx(blas_.get(), left, right, m, n, k, &one, a, CUDA_R_32F, lda, b, CUDA_R_32F,
                                ldb, &zero, c, CUDA_R_32F, ldc, compute, CUBLAS_GEMM_DEFAULT)
                 : cublasGemmStridedBatchedEx(blas_.get(), left, right, m, n, k, &one, a, CUDA_R_32F, lda,
                                              call.stride_a(), b, CUDA_R_32F, ldb, call.stride_b(), &zero, c,
                                              CUDA_R_32F, ldc, call.stride_c(), narrow(call.batch), compute,
                                              CUBLAS_GEMM_DEFAULT),
             "a product");
}

std::optional<ConvolutionPlan> CudaDevice::plan(const LibraryConvolution& convolution) {
  select();
  return plan_with_cudnn(cudnn_.get(), convolution, precision_, reserve_bytes_);
}

std::function<void()> CudaDevice::record(const std::function<void()>& give) {
  check(cudaStreamBeginCapture(stream(), cudaStreamCaptureModeRelaxed), "recording");
  std::exception_ptr failure;
  try {
    give();
  } catch (const std::exception&) {
    failure = std::current_exception();
  }
  cudaGraph_t recorded = nullptr;
  const cudaError_t status = cudaStreamEndCapture(stream(), &recorded);
  const std::unique_ptr<CUgraph_st, cudaError_t (*)(cudaGraph_t)> graph(recorded, cudaGraphDestroy);
  if (failure) std::rethrow_exception(failure);
  check(status, "recording");
  cudaGraphExec_t ready = nullptr;
  check(cudaGraphInstantiate(&ready, graph.get(), 0), "preparing a recording");
  return [target = stream_, replay = std::shared_ptr<CUgraphExec_st>(ready, cudaGraphExecDestroy)] {
    check(cudaGraphLaunch(replay.get(), target.get()), "a replay");
  };
}

}  // namespace baton::gpu

extern "C" [[gnu::visibility("default")]] baton::Backend* baton_cuda_backend(const char* version,
                                                                             const char* name, int index) {
  using namespace baton;
  if (std::string_view(version) != BATON_VERSION)
    throw error(Code::unsupported, "libbaton_cuda.so is of Baton {}, and this is {}", BATON_VERSION, version);
  const std::string_view kind = name;
  const auto precision = kind == "cuda-tf32"
                             ? gpu::Precision::tf32
                             : (kind == "cuda-bf16" ? gpu::Precision::bf16 : gpu::Precision::fp32);
  return gpu::cuda::make_backend(name, std::make_shared<gpu::CudaDevice>(index, precision)).release();
}
