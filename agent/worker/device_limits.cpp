#include "baton/agent/worker/device_limits.h"

#include "baton/engine/base/checksum.h"
#include "baton/engine/platform/system.h"

namespace baton {

int64_t DeviceLimits::usable_bytes() const { return lower_limit(memory_bytes, allowed_memory_bytes()); }

std::filesystem::path folder_of_run(std::filesystem::path of_token, const std::string& lineage) {
  if (!lineage.empty()) of_token += "-" + Checksum().add(lineage).text();
  return of_token;
}

}  // namespace baton
