// The copies of state that an agent keeps in memory: its own snapshots, a neighbour's replicas, and the
// weights that never change. A plan finds them by name and checksum, so it does not matter where a copy came
// from.
#pragma once

#include <map>
#include "baton/protocol/messages.h"

namespace baton {

class ReplicaCache {
 public:
  void put(int64_t step, const std::string& name, const Tensor& value) { copies_[step][name] = value; }

  /// Forgets the copies from before this step.
  void settle(int64_t step);

  /// The tensors of the plan's state that are here. It forgets all that is from another step than the plan's.
  TensorMap collect(const Plan& plan);

  /// Takes the whole state with which a plan starts, and keeps what the plan allows.
  void keep(const Plan& plan, const TensorMap& state);

 private:
  std::map<int64_t, TensorMap> copies_;
  /// These share their memory with the stages, so they cost nothing.
  TensorMap unchanging_;
};

}  // namespace baton
