// The fast cores of a processor that has slow ones too, as phones do.
#pragma once

#include <vector>
#include "baton/engine/platform/sensors.h"

namespace baton {

/// Of the cores that this thread may run on: all but the slowest kind, if that is clearly slower.
std::vector<int> fast_cores(const std::filesystem::path& sysfs = sysfs_root());
/// Holds this thread, and those that it starts, to the cores. Returns whether the system allowed it.
bool keep_to(const std::vector<int>& cores);

}  // namespace baton
