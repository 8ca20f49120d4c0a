// Each agent's share of a deployment.
#pragma once

#include "baton/orchestrator/coordinator/run_state.h"

namespace baton {

/// How `from` reaches `to` on the link with this number.
Peer peer_of(const RunState& run, const std::string& from, const std::string& to, uint64_t link);
/// The same for all of `devices` that `from` exchanges tensors with. Clients have no links to each other.
std::vector<Peer> peers_of(const RunState& run, const std::string& from, const Names& devices, uint64_t link);

/// Makes the plans of one generation. All start from the checkpoint that was the newest at its construction.
class PlanMaker {
 public:
  /// These must outlive it. The state that the deployment starts with must be hashed.
  PlanMaker(const RunState& run, const Deployment& deployment);

  /// A plan for every member. Those that are not `working` get no stages.
  std::map<std::string, Plan> first_plans(const Names& working, uint64_t link) const;
  /// For a client that joins the generation later.
  Plan client_plan(const std::string& client, uint64_t link) const;
  /// A tensor that a plan starts with. Null if there is none.
  const Tensor* find(const std::string& name) const;
  int64_t start_step() const { return start_step_; }

 private:
  Plan spare_plan(const std::string& device) const;
  Plan working_plan(const std::string& device, std::vector<Peer> peers) const;

  const RunState& run_;
  const Segment& segment_;
  const Deployment& deployment_;
  int64_t start_step_;
  std::map<std::string, uint64_t> checksums_;
  /// The clients' stages' part of that checkpoint, which a late client needs after the run has moved on.
  TensorMap client_state_;
};

}  // namespace baton
