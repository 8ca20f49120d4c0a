#include "baton/engine/backends/cuda/nvrtc.h"

#include <nvrtc.h>
#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <future>
#include "baton/engine/backends/gpu/headers.h"
#include "baton/engine/base/checksum.h"
#include "baton/engine/formats/file.h"
#include "baton/engine/platform/system.h"

namespace baton::gpu {
namespace {

/// Like the plain kernels, these fuse no multiplication with an addition unless a formula says so.
constexpr std::array kOptions = {"--std=c++20", "--device-as-default-execution-space", "--fmad=false",
                                 "--ftz=true", "--disable-warnings"};

void compiled(nvrtcResult status) {
  if (status != NVRTC_SUCCESS) throw error(Code::unsupported, "NVRTC fails: {}", nvrtcGetErrorString(status));
}

std::vector<Header> headers_for_nvrtc() {
  std::vector<Header> headers = kernel_headers();
  const std::string_view standard = std::ranges::find_if(headers, [](const Header& header) {
                                      return header.path.ends_with("/standard.h");
                                    })->text;
  for (const char* name : {"bit", "cmath", "cstdint", "limits", "numbers"})
    headers.push_back({name, standard});
  return headers;
}

}  // namespace

std::string compile_with_nvrtc(const std::string& text, int capability) {
  // The texts are string literals, so they end with a zero.
  std::vector<const char*> paths;
  std::vector<const char*> texts;
  for (const Header& header : headers_for_nvrtc()) {
    paths.push_back(header.path.data());  // NOLINT(bugprone-suspicious-stringview-data-usage)
    texts.push_back(header.text.data());  // NOLINT(bugprone-suspicious-stringview-data-usage)
  }
  const std::string whole = fmt::format(
      "#include \"baton/engine/backends/gpu/code/on_cuda.h\"\n"
      "#include \"baton/engine/backends/gpu/code/all.h\"\n"
      "namespace baton::gpu {{\n{}}}\n",
      text);
  nvrtcProgram program = nullptr;
  compiled(nvrtcCreateProgram(&program, whole.c_str(), "generated.cu", static_cast<int>(paths.size()),
                              texts.data(), paths.data()));
  const std::unique_ptr<nvrtcProgram, nvrtcResult (*)(nvrtcProgram*)> owner(&program, nvrtcDestroyProgram);
  const std::string target = fmt::format("--gpu-architecture=sm_{}", capability);
  std::vector<const char*> options(kOptions.begin(), kOptions.end());
  options.push_back(target.c_str());
  size_t size = 0;
  if (nvrtcCompileProgram(program, static_cast<int>(options.size()), options.data()) != NVRTC_SUCCESS) {
    compiled(nvrtcGetProgramLogSize(program, &size));
    std::string log(size, '\0');
    compiled(nvrtcGetProgramLog(program, log.data()));
    throw error(Code::unsupported, "NVRTC fails: {}", log.substr(0, std::min<size_t>(size - 1, 2000)));
  }
  compiled(nvrtcGetCUBINSize(program, &size));
  std::string code(size, '\0');
  compiled(nvrtcGetCUBIN(program, code.data()));
  return code;
}

CodeCache::CodeCache(std::filesystem::path folder) : folder_(std::move(folder)) {
  int major = 0;
  int minor = 0;
  compiled(nvrtcVersion(&major, &minor));
  Checksum all = Checksum().add(fmt::format("{}.{}", major, minor));
  for (const char* option : kOptions) all.add(option);
  for (const Header& header : kernel_headers()) all.add(header.text);
  setting_ = all.text();
}

std::filesystem::path CodeCache::usual_folder() {
  const std::filesystem::path caches = user_cache_folder();
  return caches.empty() ? caches : caches / "baton" / "kernels-1";
}

// A file has the checksum of its code before the code, so that a damaged one is made anew.
std::string CodeCache::code_of(const std::string& text, int capability) const {
  if (folder_.empty()) return compile_with_nvrtc(text, capability);
  const std::filesystem::path file =
      folder_ / fmt::format("sm_{}-{}", capability, Checksum().add(setting_).add(text).text());
  try {
    const std::string stored = read_text_file(file, 1 << 30);
    std::string code = stored.substr(std::min(stored.size(), setting_.size()));
    if (stored.starts_with(Checksum().add(code).text())) return code;
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): it has not been compiled yet.
  }
  std::string code = compile_with_nvrtc(text, capability);
  try {
    make_folder(folder_);
    write_text_file(file, Checksum().add(code).text() + code, Readers::owner);
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): that costs only time, at the next start.
  }
  return code;
}

std::vector<std::string> CodeCache::code_of(const std::vector<Source>& sources, int capability,
                                            const std::function<void()>& still_working) const {
  std::vector<std::string> codes(sources.size());
  std::atomic<size_t> next = 0;
  const auto work = [&] {
    for (size_t index = next++; index < sources.size(); index = next++)
      codes[index] = code_of(sources[index].text, capability);
  };
  std::vector<std::future<void>> workers;
  while (workers.size() < std::min<size_t>(available_cores(), sources.size()))
    workers.push_back(std::async(std::launch::async, work));
  for (std::future<void>& worker : workers) {
    while (worker.wait_for(std::chrono::milliseconds(100)) != std::future_status::ready) {
      if (still_working) still_working();
    }
    worker.get();
  }
  return codes;
}

}  // namespace baton::gpu

// For the tests and for scripts/gpu-counts, which have no GPU. Writes the machine code to a file, and returns
// null, or else why it could not, which stays valid until the thread's next call.
extern "C" [[gnu::visibility("default")]] const char* baton_cuda_compile(const char* text, int capability,
                                                                         const char* file) {
  thread_local std::string reason;
  try {
    baton::write_text_file(file, baton::gpu::compile_with_nvrtc(text, capability));
    return nullptr;
  } catch (const baton::Error& failure) {
    reason = failure.what();
    return reason.c_str();
  }
}
