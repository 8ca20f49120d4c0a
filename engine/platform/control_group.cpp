#include "baton/engine/platform/control_group.h"

#include <algorithm>
#include <fstream>
#include <string>

namespace baton {
namespace {

template <typename T>
void tighten(std::optional<T>& limit, T value) {
  if (value > 0) limit = std::min(limit.value_or(value), value);
}

/// A file that is missing, or says "max" or -1, sets no limit.
void read_one_group(const std::filesystem::path& group, GroupLimits& limits) {
  for (const char* file : {"memory.max", "memory.limit_in_bytes"}) {
    if (std::int64_t bytes = 0; std::ifstream(group / file) >> bytes) tighten(limits.memory_bytes, bytes);
  }
  double quota = 0;
  double period = 0;
  const bool has_quota = std::ifstream(group / "cpu.max") >> quota >> period ||
                         (std::ifstream(group / "cpu.cfs_quota_us") >> quota &&
                          std::ifstream(group / "cpu.cfs_period_us") >> period);
  if (has_quota && period > 0) tighten(limits.cores, quota / period);
}

}  // namespace

GroupLimits read_group_limits(const std::filesystem::path& root) {
  GroupLimits limits;
  std::ifstream lines(root / "proc/self/cgroup");
  // Each line is NUMBER:CONTROLLERS:PATH. Version 2 has one tree, and names no controller. Version 1 has a
  // tree for each.
  for (std::string number, controllers, path; std::getline(lines, number, ':') &&
                                              std::getline(lines, controllers, ':') &&
                                              std::getline(lines, path);) {
    for (const std::string tree : {"", "memory", "cpu"}) {
      if (("," + controllers + ",").find("," + tree + ",") == std::string::npos) continue;
      // In a container the top of the tree is often the process's own group, and the path leads nowhere.
      std::filesystem::path group = root / "sys/fs/cgroup" / tree;
      read_one_group(group, limits);
      for (const std::filesystem::path& part : std::filesystem::path(path).relative_path())
        read_one_group(group /= part, limits);
    }
  }
  return limits;
}

}  // namespace baton
