#include "baton/engine/formats/paths.h"

#include <algorithm>

namespace baton {

namespace fs = std::filesystem;

fs::path real_path(const fs::path& path) {
  // Linux follows as many, and the limit ends a cycle of links.
  constexpr int kMostLinks = 40;
  std::error_code failure;
  fs::path followed = fs::absolute(path, failure);
  for (int links = 0; links < kMostLinks && fs::is_symlink(followed, failure); ++links)
    followed = followed.parent_path() / fs::read_symlink(followed, failure);
  fs::path real = fs::weakly_canonical(followed, failure);
  if (failure) real = followed.lexically_normal();
  // "a/" and "a" are one folder.
  return real.has_filename() ? real : real.parent_path();
}

bool is_within(const fs::path& path, const fs::path& place) {
  if (path.empty() || place.empty()) return false;
  // Hard links, and file systems that ignore case, give one file several real paths.
  if (std::error_code ignored; fs::equivalent(path, place, ignored)) return true;
  const fs::path inner = real_path(path);
  const fs::path outer = real_path(place);
  return std::ranges::mismatch(outer, inner).in1 == outer.end();
}

}  // namespace baton
