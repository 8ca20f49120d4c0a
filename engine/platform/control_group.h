// The limits that Linux's control groups put on this process, as Docker, systemd and Slurm set them.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>

namespace baton {

struct GroupLimits {
  std::optional<std::int64_t> memory_bytes;
  /// The processor time that it may use in each second.
  std::optional<double> cores;
};

/// The tightest limits of the process's own group and of those above it, in versions 1 and 2 of the
/// interface. Tests give another `root`.
GroupLimits read_group_limits(const std::filesystem::path& root = "/");

}  // namespace baton
