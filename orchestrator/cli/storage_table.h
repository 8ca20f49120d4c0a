// The disks of a deployment and the orchestrator's memory, as `check` and `plan` show them.
#pragma once

#include "baton/orchestrator/planner/storage.h"
#include "baton/orchestrator/records/run_log.h"

namespace baton {

/// The orchestrator's memory includes what this process has taken to read the experiment.
Json storage_as_json(const Storage& storage);
void print_storage(const Json& storage);

}  // namespace baton
