#include "baton/engine/backends/cuda/cuda_device.h"

#include <algorithm>
#include <utility>
#include "baton/engine/backends/cuda/convolutions.h"
#include "baton/engine/backends/cuda/modules.h"
#include "baton/engine/backends/cuda/products.h"
#include "baton/engine/backends/gpu/backend.h"

namespace baton::gpu {
namespace {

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

/// An event behind all that the stream has been given.
std::shared_ptr<CUevent_st> end_of(cudaStream_t stream) {
  std::shared_ptr<CUevent_st> event = new_event();
  check(cudaEventRecord(event.get(), stream), "ordering its streams");
  return event;
}

void follow(cudaStream_t stream, const std::shared_ptr<CUevent_st>& event) {
  check(cudaStreamWaitEvent(stream, event.get(), 0), "ordering its streams");
}

cudaDeviceProp properties_of(int index) {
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
  return properties;
}

}  // namespace

void check(cudaError_t status, const char* doing) {
  if (status == cudaSuccess) return;
  cudaGetLastError();
  throw error(Code::lost, "the GPU failed in {}: {}", doing, cudaGetErrorString(status));
}

// For backends/gpu/plain/launch.h.
namespace cuda {

cudaStream_t stream_of(Device& device) { return static_cast<CudaDevice&>(device).stream(); }

void check_launch() { check(cudaGetLastError(), "starting a kernel"); }

}  // namespace cuda

CudaDevice::CudaDevice(int index, bool allows_tf32) : index_(index) {
  const cudaDeviceProp properties = properties_of(index);
  const std::string cudnn = Convolutions::version();
  check(cudaSetDevice(index), "starting");
  features_ = {.name = fmt::format("{} ({} SMs, cuBLAS {}, cuDNN {})", properties.name,
                                   properties.multiProcessorCount, Products::version(), cudnn),
               .compiles = true,
               .has_tensor_cores = properties.major >= 8,
               .has_fast_tf32 = properties.major >= 8 && properties.major <= 10 && properties.minor == 0,
               .allows_tf32 = allows_tf32,
               .most_shared_bytes = static_cast<int64_t>(properties.sharedMemPerBlockOptin)};
  most_workspace_bytes_ = std::min(properties.totalGlobalMem / 16, size_t{512} << 20U);
  for (auto& stream : streams_) stream = new_stream();
  beside_ = new_stream();
  mark_ = new_event();
  products_ = std::make_unique<Products>(*this);
  convolutions_ = std::make_unique<Convolutions>(*this);
  modules_ = std::make_unique<Modules>(*this, (properties.major * 10) + properties.minor);
}

CudaDevice::~CudaDevice() {
  select();
  forget_plans();
}

std::shared_ptr<std::byte> CudaDevice::allocate(size_t bytes) {
  select();
  void* memory = nullptr;
  const cudaError_t status = cudaMalloc(&memory, bytes);
  if (status == cudaErrorMemoryAllocation) {
    cudaGetLastError();
    return nullptr;
  }
  check(status, "allocating memory");
  return {static_cast<std::byte*>(memory), cudaFree};
}

// The planner cannot count the libraries' workspaces, so they are not offered as free.
int64_t CudaDevice::free_bytes() const {
  select();
  size_t free = 0;
  size_t total = 0;
  check(cudaMemGetInfo(&free, &total), "counting its memory");
  return std::max<int64_t>(1, static_cast<int64_t>(free) - static_cast<int64_t>(most_workspace_bytes_));
}

// All 64-bit systems have one address space for the host and the GPU.
Pinned CudaDevice::pin(size_t bytes) {
  select();
  void* memory = nullptr;
  check(cudaHostAlloc(&memory, bytes, cudaHostAllocMapped), "pinning memory");
  return {{static_cast<std::byte*>(memory), cudaFreeHost}, static_cast<std::byte*>(memory)};
}

void CudaDevice::copy(std::byte* to, const std::byte* from, size_t bytes) {
  check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream()), "a copy");
}

void CudaDevice::copy_beside(std::byte* to, const std::byte* from, size_t bytes) {
  select();
  check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, beside_.get()), "a copy");
  follow(stream(), end_of(beside_.get()));
}

void CudaDevice::mark() {
  check(cudaEventRecordWithFlags(mark_.get(), stream(),
                                 is_capturing_ ? cudaEventRecordExternal : cudaEventRecordDefault),
        "setting a mark");
}

void CudaDevice::wait_for_mark() { check(cudaEventSynchronize(mark_.get()), "its work"); }

void CudaDevice::wait() { check(cudaStreamSynchronize(stream()), "its work"); }

bool CudaDevice::works(const LibraryPlan& plan, const std::array<size_t, 4>& bytes) {
  size_t total = aligned(plan.workspace_bytes, kDeviceAlignment);
  std::array<size_t, 4> offsets{};
  for (size_t index = 0; index < bytes.size(); ++index)
    offsets.at(index) = std::exchange(total, total + aligned(bytes.at(index), kDeviceAlignment));
  const std::shared_ptr<std::byte> block = allocate(total);
  // Without room to try it, the stage that needs it will not fit either.
  if (block == nullptr) return true;
  check(cudaMemsetAsync(block.get(), 0, total, stream()), "trying a plan");
  std::array<std::byte*, 4> tensors{};
  for (size_t index = 0; index < bytes.size(); ++index)
    tensors.at(index) = bytes.at(index) == 0 ? nullptr : block.get() + offsets.at(index);
  bool has_started = true;
  try {
    plan.start(tensors, block.get());
  } catch (const Error&) {
    cudaGetLastError();
    has_started = false;
  }
  wait();
  return has_started;
}

// The other streams join the capture by waiting for the first, which in the end waits for them.
void CudaDevice::give_in_streams(std::span<const GraphNode> nodes) {
  const auto others = std::span(streams_).subspan(1);
  for (const auto& other : others) follow(other.get(), end_of(streams_[0].get()));
  std::map<size_t, std::shared_ptr<CUevent_st>> ends;
  for (const GraphNode& node : nodes) {
    for (const size_t awaited : node.waits_for) ends[awaited] = nullptr;
  }
  for (size_t index = 0; index < nodes.size(); ++index) {
    current_ = nodes[index].stream;
    for (const size_t awaited : nodes[index].waits_for) follow(stream(), ends.at(awaited));
    (*nodes[index].work)();
    if (ends.contains(index)) ends[index] = end_of(stream());
  }
  for (const auto& other : others) follow(streams_[0].get(), end_of(other.get()));
}

Work CudaDevice::capture(std::span<const GraphNode> nodes) {
  check(cudaStreamBeginCapture(stream(), cudaStreamCaptureModeRelaxed), "capturing a graph");
  is_capturing_ = true;
  std::string refusal;
  try {
    give_in_streams(nodes);
  } catch (const Error& failure) {
    refusal = failure.what();
  }
  is_capturing_ = false;
  current_ = 0;
  cudaGraph_t captured = nullptr;
  cudaError_t status = cudaStreamEndCapture(stream(), &captured);
  const std::unique_ptr<CUgraph_st, cudaError_t (*)(cudaGraph_t)> graph(captured, cudaGraphDestroy);
  cudaGraphExec_t ready = nullptr;
  if (status == cudaSuccess && refusal.empty()) status = cudaGraphInstantiate(&ready, graph.get(), 0);
  if (ready == nullptr) {
    // Nothing has run. If the GPU itself has failed, its next work shows that.
    cudaGetLastError();
    throw error(Code::unsupported, "CUDA makes no graph of them: {}",
                refusal.empty() ? cudaGetErrorString(status) : refusal);
  }
  return [this, replay = std::shared_ptr<CUgraphExec_st>(ready, cudaGraphExecDestroy)] {
    check(cudaGraphLaunch(replay.get(), stream()), "starting a graph");
  };
}

std::optional<LibraryPlan> CudaDevice::make_plan(const BlasCall& call) {
  select();
  return products_->plan(call);
}

std::optional<LibraryPlan> CudaDevice::make_plan(const LibraryConvolution& convolution) {
  select();
  return convolutions_->plan(convolution);
}

std::vector<Program> CudaDevice::make_programs(const std::vector<Source>& sources,
                                               const std::function<void()>& still_working) {
  select();
  return modules_->load(sources, still_working);
}

}  // namespace baton::gpu

extern "C" [[gnu::visibility("default")]] baton::Backend* baton_cuda_backend(const char* version,
                                                                             const char* name, int index) {
  using namespace baton;
  if (std::string_view(version) != BATON_VERSION)
    throw error(Code::unsupported, "libbaton_cuda.so is of Baton {}, and this is {}", BATON_VERSION, version);
  auto device = std::make_shared<gpu::CudaDevice>(index, std::string_view(name) != "cuda");
  return gpu::make_backend(name, std::move(device), gpu::cuda::plain_kernels()).release();
}
