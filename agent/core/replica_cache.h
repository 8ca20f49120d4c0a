// The copies of state that an agent keeps in memory: its own snapshots, a neighbour's replicas, and the
// weights that never change. They spare it a download when a new plan comes. A plan finds them by name and
// checksum, so it does not matter where a copy came from.
#pragma once

#include <map>

#include "baton/agent/core/jobs.h"

namespace baton {

/// Lives as long as the agent stays in a run. It never looks at a tensor's values, so every call is quick.
class ReplicaCache {
 public:
  void put(int64_t step, const std::string& name, const Tensor& value) { by_step_[step][name] = value; }

  /// Forgets the copies from before this step.
  void forget_before(int64_t step);

  /// The copies that have the names of the plan's state. Only their checksums can tell whether they have its
  /// values too. Forgets all copies of other steps than the plan's, and all that the plan has no room for.
  std::vector<Candidate> take_candidates(const Plan& plan);
  /// Forgets the frozen weights that are not among those which the new plan was found to use.
  void forget_frozen_except(const TensorMap& used);

  /// Takes the whole state with which a plan starts, and keeps what the plan allows.
  void keep(const Plan& plan, const TensorMap& state);

 private:
  std::map<int64_t, TensorMap> by_step_;
  /// These share their memory with the stages, so they cost nothing.
  TensorMap frozen_;
};

}  // namespace baton
