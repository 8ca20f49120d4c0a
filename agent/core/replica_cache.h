// The copies of changing state that an agent keeps: its own snapshots, a neighbour's replicas, and what it
// has been sent to start from. They spare it a download when a new plan comes. A plan finds them by name and
// checksum, so it does not matter where a copy came from. All but small ones are references into its spool.
#pragma once

#include <map>

#include "baton/agent/core/jobs.h"
#include "baton/protocol/messages/pieces.h"

namespace baton {

/// Lives as long as the agent stays in a run. It never looks at a tensor's values, so every call is quick.
class ReplicaCache {
 public:
  void put(int64_t step, const std::string& name, const Tensor& value) { by_step_[step].whole[name] = value; }
  /// A replica may come in pieces. It counts once it is whole.
  void put(const Weight& replica);

  /// Forgets the copies from before this step.
  void forget_before(int64_t step);
  void forget_all() { by_step_.clear(); }

  /// What has come of a tensor from the orchestrator, under this plan or an earlier one.
  PieceJoiner& download(const std::string& name, uint64_t checksum) { return downloads_[{name, checksum}]; }
  void forget_downloads() { downloads_.clear(); }

  /// The copies that have the names of the plan's state. Only their checksums can tell whether they have its
  /// values too. Forgets all copies of other steps than the plan's.
  std::vector<Candidate> take_candidates(const Plan& plan);

 private:
  struct Copies {
    TensorMap whole;
    std::map<std::string, PieceJoiner> arriving;
  };

  std::map<int64_t, Copies> by_step_;
  std::map<std::pair<std::string, uint64_t>, PieceJoiner> downloads_;
};

}  // namespace baton
