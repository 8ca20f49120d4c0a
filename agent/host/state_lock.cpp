#include "baton/agent/host/state_lock.h"

#include <algorithm>
#include <cstdlib>
#include "baton/agent/worker/tell.h"
#include "baton/engine/base/error.h"
#include "baton/engine/platform/system.h"

namespace baton {

std::unique_ptr<FileLock> lock_state(const std::filesystem::path& state, uint64_t run, int64_t wait_ms,
                                     const Doorbell& stop) {
  // A file server keeps the lock of a machine that went down until its lease ends, by default after 90 s on
  // NFS.
  constexpr int64_t kOutlastsLeaseMs = 180'000;
  constexpr double kRetryMs = 250;
  auto lock = std::make_unique<FileLock>(state / "lock", static_cast<std::uint32_t>(run));
  if (lock->acquired()) return lock;

  const bool is_requeued = std::getenv("SLURM_RESTART_COUNT") != nullptr;
  if (is_requeued || lock->is_on_nfs()) wait_ms = std::max(wait_ms, kOutlastsLeaseMs);
  if (wait_ms > 0) tell(fmt::format("waiting for an earlier agent to let go of {}", state.string()));
  const double deadline_ms = monotonic_ms() + static_cast<double>(wait_ms);
  while (monotonic_ms() < deadline_ms) {
    if (stop.wait(kRetryMs)) return nullptr;
    if (lock->try_again()) return lock;
  }
  throw error(Code::usage, "another agent in this run is using {}", state.string())
      .hint("stop it, or give each agent its own --state folder");
}

}  // namespace baton
