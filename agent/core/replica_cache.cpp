#include "baton/agent/core/replica_cache.h"

namespace baton {

void ReplicaCache::put(const Weight& replica) {
  if (const std::optional<Tensor> whole = by_step_[replica.step].arriving[replica.name].add(replica))
    put(replica.step, replica.name, *whole);
}

void ReplicaCache::forget_before(int64_t step) {
  by_step_.erase(by_step_.begin(), by_step_.lower_bound(step));
}

std::vector<Candidate> ReplicaCache::take_candidates(const Plan& plan) {
  std::erase_if(by_step_, [&](const auto& entry) { return entry.first != plan.start.step; });
  // Replicas that were on their way will not be finished, and the next ones may have other values.
  by_step_[plan.start.step].arriving.clear();
  const TensorMap& copies = by_step_[plan.start.step].whole;
  std::vector<Candidate> candidates;
  for (const auto& [name, checksum] : plan.start.checksums) {
    if (const auto copy = copies.find(name); copy != copies.end())
      candidates.push_back({.name = name, .value = copy->second, .checksum = checksum});
  }
  return candidates;
}

}  // namespace baton
