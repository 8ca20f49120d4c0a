// The headers that generated kernels are compiled with. Their text is built into Baton.
#pragma once

#include <string_view>
#include <vector>

namespace baton::gpu {

struct Header {
  /// As it is included.
  std::string_view path;
  std::string_view text;
};

/// Those in code/, and the formulas that they share with the CPU. The build generates this function.
std::vector<Header> kernel_headers();

}  // namespace baton::gpu
