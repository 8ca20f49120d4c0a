// The checkpoints of stages with `keep_weights`, which stay on this device's disk. The orchestrator gets only
// their checksums.
//
// A run folder can be copied, and each copy can go on differently under the same token. Their shares then lie
// in one folder here, and no other copy of those weights exists. So a share is pruned or replaced only by the
// start of the run that wrote it, which alone knows that its own checkpoints no longer need it.
#pragma once

#include <filesystem>
#include <set>
#include "baton/protocol/messages/messages.h"

namespace baton {

class KeptShares {
 public:
  /// One folder for each token.
  explicit KeptShares(std::filesystem::path folder) : token_folder_(std::move(folder)) {}

  /// Adds to `weights` the tensors that the plan says are stored here. Throws if one is missing or has
  /// changed. `run` names the start of the orchestrator that sent the plan.
  void adopt(const Plan& plan, uint64_t run, TensorMap& weights);

  /// Writes the kept tensors of a snapshot durably, and leaves their checksums in their place. Removes the
  /// shares from before `retained_step` that this start of the run has written.
  void take(int64_t step, int64_t retained_step, TensorMap& snapshot);

  /// By their names in the final model. Throws if one is missing or has changed.
  TensorMap final_weights(const KeptWeights& kept, const std::string& lineage) const;

 private:
  TensorMap read_share(const StartState& start) const;
  void write_share(int64_t step, const TensorMap& tensors) const;
  void prune(int64_t retained_step) const;

  std::filesystem::path token_folder_;
  /// The folder of the plan's run, which differs from the token's if the run took its token from another.
  std::filesystem::path folder_;
  /// Marks in the folder's manifest the shares of this start of the run. It outlasts a restart of the agent.
  std::string writer_;
  std::set<std::string> kept_names_;
  /// What the last share holds beside the kept tensors of this plan, such as weights that this phase freezes.
  TensorMap carried_over_;
};

}  // namespace baton
