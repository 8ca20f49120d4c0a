#include "baton/agent/worker/memory_watch.h"

#include "baton/agent/worker/tell.h"
#include "baton/engine/base/error.h"
#include "baton/engine/base/units.h"
#include "baton/engine/platform/system.h"

namespace baton {

bool MemoryWatch::has_come_near() {
  constexpr double kIntervalMs = 100;
  constexpr std::int64_t kMarginBytes = 4 << 20;
  if (limit_bytes_ <= 0 || monotonic_ms() < next_look_ms_) return false;
  next_look_ms_ = monotonic_ms() + kIntervalMs;
  if (rss_bytes() < limit_bytes_ - kMarginBytes) return false;
  return_free_memory();
  const std::int64_t taken_bytes = rss_bytes();
  if (has_told_ || taken_bytes < limit_bytes_ - kMarginBytes) return false;
  has_told_ = true;
  tell(fmt::format(
      "it takes {} of its {}, so from now on it keeps all copies of its state on disk, and no inputs "
      "with which to explain a step that is not finite",
      format_bytes(static_cast<double>(taken_bytes)), format_bytes(static_cast<double>(limit_bytes_))));
  return true;
}

}  // namespace baton
