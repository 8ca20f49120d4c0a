#include "baton/agent/replica_cache.h"

#include "baton/engine/base/checksum.h"

namespace baton {

void ReplicaCache::settle(int64_t step) { copies_.erase(copies_.begin(), copies_.lower_bound(step)); }

TensorMap ReplicaCache::collect(const Plan& plan) {
  std::erase_if(copies_, [&](const auto& entry) { return entry.first != plan.start.step; });
  TensorMap found;
  for (const auto& [name, checksum] : plan.start.checksums) {
    for (const TensorMap* place : {&copies_[plan.start.step], &unchanging_}) {
      const auto copy = place->find(name);
      if (copy != place->end() && Checksum().add(copy->second).value() == checksum)
        found[name] = copy->second;
    }
  }
  if (!plan.keeps_copies()) copies_.clear();
  std::erase_if(unchanging_, [&](const auto& entry) { return !found.contains(entry.first); });
  return found;
}

void ReplicaCache::keep(const Plan& plan, const TensorMap& state) {
  unchanging_.clear();
  for (const StageProgram& stage : plan.stages) {
    for (const Graph& graph : stage.graphs) {
      for (const TensorInfo& tensor : graph.tensors) {
        if (tensor.role == Role::frozen && state.contains(tensor.name))
          unchanging_[tensor.name] = state.at(tensor.name);
      }
    }
  }
  for (const auto& [name, value] : state) {
    if (plan.keeps_copies() && !unchanging_.contains(name)) put(plan.start.step, name, value);
  }
}

}  // namespace baton
