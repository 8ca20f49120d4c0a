#include "baton/engine/platform/descriptors.h"

#include <sys/resource.h>
#include <algorithm>

namespace baton {
namespace {

/// Children inherit the limit, and some programs close every possible descriptor when they start, which takes
/// minutes under the hard limit of a container.
constexpr rlim_t kPlenty = 65'536;

}  // namespace

int64_t descriptor_limit() {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return kPlenty;
  return static_cast<int64_t>(std::min<rlim_t>(limit.rlim_cur, INT32_MAX));
}

void raise_descriptor_limit() {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = std::max(limit.rlim_cur, std::min(limit.rlim_max, kPlenty));
  setrlimit(RLIMIT_NOFILE, &limit);
}

}  // namespace baton
