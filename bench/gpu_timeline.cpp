// Writes when each kernel, copy and wait of a process ran, as the GPU saw it. Unlike `--profile`, it does not
// change how a step is started, so it shows the inside of a graph, and the kernels that the libraries chose.
//
// The driver loads it into any process that has CUDA_INJECTION64_PATH set to it. It writes
// $BATON_GPU_TIMELINE/PID.tsv, with the columns: kind, start and end in ns, stream, blocks, threads, name.
#include <cupti.h>
#include <unistd.h>
#include <cstdlib>
#include <fstream>
#include <mutex>
#include <string>

namespace {

constexpr size_t kBufferBytes = 1 << 20;

void write(std::ostream& file, const CUpti_Activity& record) {
  const auto row = [&](const char* kind, const auto& span, int64_t stream, int64_t blocks, int64_t threads,
                       const auto& name) {
    file << kind << '\t' << span.start << '\t' << span.end << '\t' << stream << '\t' << blocks << '\t'
         << threads << '\t' << name << '\n';
  };
  if (record.kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL) {
    const auto& k = reinterpret_cast<const CUpti_ActivityKernel9&>(record);
    row("kernel", k, k.streamId, int64_t{k.gridX} * k.gridY * k.gridZ,
        int64_t{k.blockX} * k.blockY * k.blockZ, k.name);
  } else if (record.kind == CUPTI_ACTIVITY_KIND_MEMCPY) {
    const auto& copy = reinterpret_cast<const CUpti_ActivityMemcpy5&>(record);
    row("copy", copy, copy.streamId, 0, 0, copy.bytes);
  } else if (record.kind == CUPTI_ACTIVITY_KIND_MEMSET) {
    const auto& fill = reinterpret_cast<const CUpti_ActivityMemset4&>(record);
    row("fill", fill, fill.streamId, 0, 0, fill.bytes);
  } else if (record.kind == CUPTI_ACTIVITY_KIND_RUNTIME) {
    const auto& call = reinterpret_cast<const CUpti_ActivityAPI&>(record);
    const char* name = "";
    cuptiGetCallbackName(CUPTI_CB_DOMAIN_RUNTIME_API, call.cbid, &name);
    row("call", call, 0, 0, 0, name);
  }
}

void lend_buffer(uint8_t** buffer, size_t* bytes, size_t* most_records) {
  *buffer = new uint8_t[kBufferBytes];
  *bytes = kBufferBytes;
  *most_records = 0;
}

void take_buffer(CUcontext, uint32_t, uint8_t* buffer, size_t, size_t bytes) {
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  std::ofstream file(std::string(std::getenv("BATON_GPU_TIMELINE")) + "/" + std::to_string(getpid()) + ".tsv",
                     std::ios::app);
  CUpti_Activity* record = nullptr;
  while (cuptiActivityGetNextRecord(buffer, bytes, &record) == CUPTI_SUCCESS) write(file, *record);
  delete[] buffer;
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming): the driver looks for this name.
extern "C" [[gnu::visibility("default")]] int InitializeInjection() {
  if (std::getenv("BATON_GPU_TIMELINE") == nullptr) return 0;
  cuptiActivityRegisterCallbacks(lend_buffer, take_buffer);
  for (const auto kind :
       {CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, CUPTI_ACTIVITY_KIND_MEMCPY, CUPTI_ACTIVITY_KIND_MEMSET})
    cuptiActivityEnable(kind);
  for (const auto call :
       {CUPTI_RUNTIME_TRACE_CBID_cudaGraphLaunch_v10000, CUPTI_RUNTIME_TRACE_CBID_cudaEventSynchronize_v3020,
        CUPTI_RUNTIME_TRACE_CBID_cudaStreamSynchronize_v3020})
    cuptiActivityEnableRuntimeApi(call, 1);
  std::atexit([] { cuptiActivityFlushAll(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED); });
  return 1;
}
