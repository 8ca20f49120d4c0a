// A folder for a session that leaves nothing behind.
#pragma once

#include "baton/engine/formats/file.h"
#include "baton/orchestrator/run/session.h"

namespace baton {

/// Holds the token and the local agents' keys for as long as the call runs.
class ScratchFolder {
 public:
  ScratchFolder()
      : path_(std::filesystem::temp_directory_path() / fmt::format("baton-{:016x}", random_number())) {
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
