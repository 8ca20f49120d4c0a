// Two agents with one key would take turns at pushing each other out of a run, so an agent locks its state
// folder for that run. Agents of other runs may share the folder.
#pragma once

#include <memory>
#include "baton/engine/platform/doorbell.h"
#include "baton/engine/platform/file_lock.h"

namespace baton {

/// Waits for an earlier agent to let go: for `wait_ms`, or for longer where its lock can outlast it. Throws
/// if it does not, and returns null if `stop` rings meanwhile.
std::unique_ptr<FileLock> lock_state(const std::filesystem::path& state, uint64_t run, int64_t wait_ms,
                                     const Doorbell& stop);

}  // namespace baton
