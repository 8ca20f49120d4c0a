// A folder for work that leaves nothing behind.
#pragma once

#include "baton/engine/formats/file.h"
#include "baton/orchestrator/run/session.h"

namespace baton {

/// Only its user can open it, since it may hold a token and the local agents' keys.
class ScratchFolder {
 public:
  explicit ScratchFolder(const std::filesystem::path& within = std::filesystem::temp_directory_path())
      : path_(within / fmt::format("baton-{:016x}", random_number())) {
    make_folder(path_);
    std::filesystem::permissions(path_, std::filesystem::perms::owner_all);
  }
  ~ScratchFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;

  const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
};

}  // namespace baton
