// Where an agent keeps the things of one run, in its state folder, and the secrets that it has for that run.
#pragma once

#include "baton/agent/shell/owner_log.h"
#include "baton/agent/worker/device_limits.h"
#include "baton/protocol/transport/keys.h"

namespace baton {

/// Makes the folder and the key if they are not there.
KeyPair load_keys(const std::filesystem::path& state);

struct RunSetup {
  /// Without a spool.
  DeviceLimits limits;
  /// Null unless the device has data. Shared, since a job that is still running when the agent leaves may add
  /// to it.
  std::shared_ptr<OwnerLog> log;
};

RunSetup set_up_run(DeviceLimits limits, const std::filesystem::path& state, const KeyPair& keys,
                    const Token& token);

}  // namespace baton
