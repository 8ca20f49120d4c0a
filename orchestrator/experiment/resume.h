// Whether an experiment may go on from a run that an earlier form of it began.
#pragma once

#include <filesystem>
#include "baton/orchestrator/experiment/experiment.h"

namespace baton {

/// Throws, naming the difference, unless the experiment differs from the one in `folder` only in its length,
/// the places of its files, and where and how it runs.
void check_same_run(const Experiment& experiment, const std::filesystem::path& folder);

/// Whether release 0.1 began the run, and computed this loss wrongly.
bool is_corrected_midway(const Experiment& experiment, const Loss& loss);

/// Whether agents report checksums for `baton verify`. They do not where data or weights stay on devices:
/// such a run cannot be replayed elsewhere, and a checksum would tell something of what stays.
bool reports_checksums(const Experiment& experiment);

}  // namespace baton
