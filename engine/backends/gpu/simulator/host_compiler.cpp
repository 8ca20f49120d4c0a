#include "baton/engine/backends/gpu/simulator/host_compiler.h"

#include <dlfcn.h>
#include <algorithm>
#include <deque>
#include <fstream>
#include "baton/engine/backends/gpu/headers.h"
#include "baton/engine/formats/file.h"
#include "baton/engine/platform/child_process.h"
#include "baton/engine/platform/system.h"

namespace baton::gpu {
namespace {

using Runner = void (*)(size_t kernel, int64_t blocks, const uint64_t* arguments);

struct ScratchFolder {
  ScratchFolder() {
    std::string name = (std::filesystem::temp_directory_path() / "baton-kernels-XXXXXX").string();
    if (mkdtemp(name.data()) == nullptr)
      throw error(Code::unsupported, "cannot make {}: {}", name, errno_text());
    path = name;
  }
  ~ScratchFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path, ignored);
  }

  std::filesystem::path path;
};

/// One program with every `step`th kernel from `first` on.
std::string unit_of(const std::vector<Source>& sources, size_t first, size_t step) {
  std::string text = fmt::format(
      "#define BATON_DEVICE_BIT {}U\n#include \"baton/engine/backends/gpu/code/on_host.h\"\n"
      "#include \"baton/engine/backends/gpu/code/all.h\"\n",
      kDeviceBit);
  std::string calls;
  for (size_t index = first; index < sources.size(); index += step) {
    text += fmt::format("namespace baton::gpu::k{} {{\n{}}}\n", index, sources[index].text);
    calls +=
        fmt::format("  if (kernel == {0}) Fibers::all().run(k{0}::enter, arguments, blocks, {1}, {2});\n",
                    index, sources[index].threads, sources[index].shared_bytes);
  }
  return fmt::format(
      "{}extern \"C\" [[gnu::visibility(\"default\")]] void run(size_t kernel, long blocks, const void* "
      "arguments) {{\n"
      "  using namespace baton::gpu;\n{}}}\n",
      text, calls);
}

}  // namespace

std::vector<Program> compile_for_host(const std::string& compiler, const std::vector<Source>& sources,
                                      const std::function<void()>& still_working) {
  // Each unit costs a second before its first kernel.
  constexpr size_t kFewestKernels = 12;
  const ScratchFolder folder;
  for (const Header& header : kernel_headers()) {
    make_folder((folder.path / header.path).parent_path());
    std::ofstream(folder.path / header.path) << header.text;
  }
  const size_t units = std::clamp<size_t>(sources.size() / kFewestKernels, 1, available_cores());
  const auto file = [&](size_t unit, const char* ending) {
    return (folder.path / fmt::format("{}.{}", unit, ending)).string();
  };
  std::deque<ChildProcess> compilers;
  for (size_t unit = 0; unit < units; ++unit) {
    std::ofstream(file(unit, "cpp")) << unit_of(sources, unit, units);
    // A misaligned load, which a GPU would refuse, traps. Fibers jump between stacks, which fortifying
    // forbids.
    compilers.emplace_back(
        Names{compiler, "-std=c++20", "-Og", "-w", "-shared", "-fPIC", "-fvisibility=hidden",
              "-ffp-contract=off", "-fno-strict-aliasing", "-fsanitize=alignment",
              "-fsanitize-undefined-trap-on-error", "-U_FORTIFY_SOURCE", "-I", folder.path.string(), "-o",
              file(unit, "so"), file(unit, "cpp")},
        file(unit, "log"));
  }
  std::vector<Program> programs(sources.size());
  for (size_t unit = 0; unit < units; ++unit) {
    while (!compilers[unit].wait(100)) {
      if (still_working) still_working();
    }
    if (compilers[unit].poll() != 0)
      throw error(Code::unsupported, "{} fails: {}", compiler,
                  read_text_file(file(unit, "log"), 1 << 30).substr(0, 3000));
    void* opened = dlopen(file(unit, "so").c_str(), RTLD_NOW);
    if (opened == nullptr) throw error(Code::unsupported, "its kernels cannot be loaded: {}", dlerror());
    const std::shared_ptr<void> library(opened, dlclose);
    const auto run = reinterpret_cast<Runner>(dlsym(opened, "run"));
    for (size_t index = unit; index < sources.size(); index += units)
      programs[index] = [library, run, index](int64_t blocks, std::span<const uint64_t> given) {
        run(index, blocks, given.data());
      };
  }
  return programs;
}

}  // namespace baton::gpu
