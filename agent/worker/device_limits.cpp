#include "baton/agent/worker/device_limits.h"

#include "baton/engine/platform/system.h"

namespace baton {

int64_t DeviceLimits::usable_bytes() const { return lower_limit(memory_bytes, allowed_memory_bytes()); }

}  // namespace baton
