// Compiles generated kernels with NVRTC, which needs no GPU.
#pragma once

#include <filesystem>
#include "baton/engine/backends/gpu/device.h"

namespace baton::gpu {

/// The machine code for that compute capability, such as 90. Throws Code::unsupported with the compiler's
/// words.
std::string compile_with_nvrtc(const std::string& text, int capability);

/// Machine code on disk, by all that it depends on. Any thread and any process may use one folder at once.
class CodeCache {
 public:
  /// With an empty path, or a folder that it cannot write, it compiles each time.
  explicit CodeCache(std::filesystem::path folder);

  /// In the user's cache folder. Its name has the version of the files' format.
  static std::filesystem::path usual_folder();

  /// For each source. It compiles on all cores, and calls `still_working` on the caller's thread.
  std::vector<std::string> code_of(const std::vector<Source>& sources, int capability,
                                   const std::function<void()>& still_working) const;

 private:
  std::string code_of(const std::string& text, int capability) const;

  std::filesystem::path folder_;
  /// Of the compiler's version, its options and the headers.
  std::string setting_;
};

}  // namespace baton::gpu
