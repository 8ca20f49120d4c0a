// The checkpoints of stages with `keep_weights`, which stay on this device's disk. The orchestrator gets only
// their checksums.
#pragma once

#include <filesystem>
#include <set>
#include "baton/protocol/messages.h"

namespace baton {

class KeptShares {
 public:
  /// One folder for each token.
  explicit KeptShares(std::filesystem::path folder) : first_folder_(std::move(folder)) {}

  /// Adds to `weights` the tensors that the plan says are stored here. Throws if one is missing or has
  /// changed.
  void adopt(const Plan& plan, TensorMap& weights);

  /// Writes the kept tensors of a snapshot durably, and leaves their checksums in their place. Removes the
  /// shares from before `retained_step`.
  void take(int64_t step, int64_t retained_step, TensorMap& snapshot);

 private:
  std::filesystem::path file_of(int64_t step) const;

  std::filesystem::path first_folder_;
  /// Of the plan's run.
  std::filesystem::path folder_;
  std::set<std::string> kept_;
  /// What the last share holds beside that, such as weights that are frozen in this phase.
  TensorMap others_;
};

}  // namespace baton
