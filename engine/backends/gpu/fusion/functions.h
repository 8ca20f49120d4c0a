// Writes the function that a block of threads runs for one group. All shapes are constants in its text.
#pragma once

#include "baton/engine/backends/gpu/fusion/elements.h"

namespace baton::gpu {

struct GroupFunction {
  /// The statements. They see `context`, `block` and the parameters.
  std::string body;
  Parameters parameters;
  int threads = 256;
  int64_t blocks = 0;
  int64_t shared_bytes = 0;
  int64_t scratch_bytes = 0;
  int64_t tickets = 0;
};

GroupFunction write_function(const FusibleNodes& nodes, const Grouping& grouping, const Group& group);

}  // namespace baton::gpu
