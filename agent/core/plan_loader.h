// Takes a plan from its arrival to the job that compiles it, and gathers its weights on the way: first from
// the agent's own copies, then from the orchestrator. Each piece is kept as soon as it has come, so a
// transfer that breaks goes on with the first that is missing. Pure logic.
#pragma once

#include <optional>
#include <set>

#include "baton/agent/core/replica_cache.h"

namespace baton {

class PlanLoader {
 public:
  /// The cache must outlive it.
  PlanLoader(Plan plan, uint64_t run, ReplicaCache& cache);

  /// In turn: a VerifyJob if there may be copies, an UnloadJob if weights are missing, CacheJobs as frozen
  /// ones arrive, and the LoadJob once all have. Each one's result must come before the next call.
  std::optional<Job> next_job();
  /// Whether the LoadJob has been handed out.
  bool is_done() const { return next_ == Next::nothing; }

  void take(Verified verified);
  void take(const Cached& cached);
  /// One that is not missing changes nothing.
  void take(const Weight& piece);
  /// What to ask the orchestrator for, once the old stages are unloaded.
  Need need() const;

  void check_invariants() const;

 private:
  enum class Next : uint8_t { verify, unload, load, nothing };

  Plan plan_;
  uint64_t run_;  ///< as in LoadJob
  ReplicaCache& cache_;
  Next next_ = Next::verify;
  std::map<std::string, TensorType> frozen_;
  VerifyJob to_verify_;
  std::vector<Candidate> to_cache_;
  TensorMap weights_;
  std::set<std::string> missing_;
};

}  // namespace baton
