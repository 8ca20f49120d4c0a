// The turns of clients under secure aggregation, on a client or a server. No weights of a single turn leave
// here.
#pragma once

#include "baton/agent/worker/loaded_stages.h"
#include "baton/agent/worker/own_states.h"
#include "baton/agent/worker/sum_member.h"

namespace baton {

/// Lives for one start of the orchestrator.
class SecureTurns {
 public:
  /// The limits must outlive it.
  SecureTurns(const DeviceLimits& limits, const LoadJob& job);

  bool serves(const LoadJob& job) const { return job.run == run_; }
  bool is_client() const { return is_client_; }
  /// For each plan.
  void adopt(const Plan& plan);

  TaskDone run(RestoreJob job, LoadedStages& stages);
  TaskDone run(const UploadJob& job, LoadedStages& stages);

 private:
  TaskDone keep(const Order& order, StageCopy& copy);
  TaskDone answer(const Order& order, StageCopy& copy) const;
  TaskDone average(const Order& order, LoadedStages& stages) const;

  const DeviceLimits& limits_;
  uint64_t run_;
  SumMember member_;
  OwnStates states_;
  bool is_client_ = false;
  /// On a client: its parameters at the start of its turn.
  TensorMap first_parameters_;
};

}  // namespace baton
