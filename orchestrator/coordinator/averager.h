// The state that travels between the orchestrator and the clients in one generation: what each must load and
// upload, and what is made of the uploads.
#pragma once

#include <set>
#include "baton/orchestrator/checkpoints/vault.h"
#include "baton/orchestrator/planner/deployment.h"

namespace baton {

/// What one client has uploaded, and the samples that went into it.
struct Upload {
  int client = 0;
  int64_t samples = 0;
  std::vector<TensorValue> tensors;
  /// What its gradients were divided by.
  double count = 0;
};

class Averager {
 public:
  /// The clients and the vault must outlive it.
  Averager(const Clients& clients, const OptimizerGroups& optimizers, const Deployment& deployment,
           const Vault& vault);

  /// What a client lacks of the current state, which it then counts as having.
  std::vector<TensorValue> loads_for(int client, bool trains);

  /// For one whose orders were given up, so that it may not have loaded what it was sent.
  void distrust(int client) {
    is_stale_[client] = true;
    has_own_[client] = false;
  }

  /// What the clients of data_parallel upload at a step: their changes, or one chunk of their weights.
  Names step_uploads(int64_t step) const;
  /// The mean of such uploads, which are in the clients' order.
  std::vector<TensorValue> step_mean(const std::vector<Upload>& uploads) const;

  /// What a client uploads at the end of its turn.
  Names turn_uploads() const;
  void end_turn(Upload upload);
  /// The state that the round's turns leave, for its checkpoint.
  TensorMap end_round();

 private:
  /// Names, each with its stage.
  using Homes = std::map<std::string, int>;

  /// Unpacked. Throws unless it is of the type of the state `name`.
  Tensor checked(const TensorValue& upload, const std::string& name) const;

  const Clients& clients_;
  const Vault& vault_;
  Homes weights_;
  std::set<std::string> parameters_;
  /// The weights and whatever else all clients start a turn with, and what each has for itself.
  Homes common_;
  Homes own_;
  std::vector<Names> chunks_;

  /// By client: whose common state is not the current one, and who has been given its own.
  std::vector<bool> is_stale_;
  std::vector<bool> has_own_;
  std::map<int, Upload> turns_;
  /// What this round has changed so far.
  TensorMap changed_;
};

}  // namespace baton
