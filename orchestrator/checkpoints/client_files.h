// Keeps the clients' own state apart from the rest of a checkpoint. With many clients that state is most of
// it, and a round changes little of it. So each checkpoint writes one file with what has changed, and names
// the earlier files that it still needs.
#pragma once

#include "baton/orchestrator/checkpoints/checkpoint.h"

namespace baton {

/// Describes the files of one checkpoint that is on the disk.
class ClientFiles {
 public:
  struct Division;

  /// Divides the next checkpoint. Little state of the clients, under `least_bytes` in few tensors, stays with
  /// the rest.
  Division divide(const Checkpoint& checkpoint, size_t least_bytes) const;
  /// Notes a file that has been written or read. A later one overrides the earlier ones.
  void add(const Checkpoint& file, int64_t checksum);

  bool has(int64_t step) const { return files_.contains(step); }
  /// For kClientFilesKey. Not defined without any file.
  Tensor list() const;

 private:
  struct Place {
    /// Tensors are never written to, so the same memory means the same values.
    Tensor value;
    int64_t step = 0;
  };
  struct File {
    int64_t checksum = 0;
    size_t bytes = 0;
  };

  /// By name.
  std::map<std::string, Place, std::less<>> places_;
  /// By step.
  std::map<int64_t, File> files_;
};

struct ClientFiles::Division {
  Checkpoint common;
  /// What must go into a new file. It may be empty.
  Checkpoint changed;
  /// The files that are still needed.
  ClientFiles carried;
};

}  // namespace baton
