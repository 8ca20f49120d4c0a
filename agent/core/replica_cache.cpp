#include "baton/agent/core/replica_cache.h"

namespace baton {

void ReplicaCache::forget_before(int64_t step) {
  by_step_.erase(by_step_.begin(), by_step_.lower_bound(step));
}

std::vector<Candidate> ReplicaCache::take_candidates(const Plan& plan) {
  std::erase_if(by_step_, [&](const auto& entry) { return entry.first != plan.start.step; });
  std::vector<Candidate> candidates;
  for (const auto& [name, checksum] : plan.start.checksums) {
    // A frozen weight comes first, because its memory is shared already.
    for (const TensorMap* place : {&frozen_, &by_step_[plan.start.step]}) {
      if (const auto copy = place->find(name); copy != place->end())
        candidates.push_back({.name = name, .value = copy->second, .checksum = checksum});
    }
  }
  if (!plan.keeps_copies()) by_step_.clear();
  return candidates;
}

void ReplicaCache::forget_frozen_except(const TensorMap& used) {
  std::erase_if(frozen_, [&](const auto& entry) { return !used.contains(entry.first); });
}

void ReplicaCache::keep(const Plan& plan, const TensorMap& state) {
  frozen_.clear();
  for (const StageProgram& stage : plan.stages) {
    for (const Graph& graph : stage.graphs) {
      for (const TensorInfo& tensor : graph.tensors) {
        if (tensor.role == Role::frozen && state.contains(tensor.name))
          frozen_[tensor.name] = state.at(tensor.name);
      }
    }
  }
  if (!plan.keeps_copies()) return;
  for (const auto& [name, value] : state) {
    if (!frozen_.contains(name)) put(plan.start.step, name, value);
  }
}

}  // namespace baton
