// Comparing paths by the files that they lead to, whether or not those exist yet.
#pragma once

#include <filesystem>

namespace baton {

/// The absolute path with every symbolic link followed, even a last one whose target does not exist yet.
std::filesystem::path real_path(const std::filesystem::path& path);

/// Whether `path` leads to `place` itself, or to something inside that folder.
bool is_within(const std::filesystem::path& path, const std::filesystem::path& place);

}  // namespace baton
