// The state that travels between the orchestrator and the clients in one generation: what each must load and
// upload, and what is made of the uploads. The sums themselves are slow work.
#pragma once

#include "baton/orchestrator/coordinator/modes/work_mode.h"

namespace baton {

/// What one client has uploaded, and the samples that went into it.
struct Upload {
  int client = 0;
  int64_t samples = 0;
  std::vector<TensorValue> tensors;
  /// What its gradients were divided by.
  double count = 0;
};

class ClientStates {
 public:
  explicit ClientStates(const ModeContext& context);

  /// What a client lacks of the current state, which it then counts as having.
  std::vector<TensorValue> loads_for(int client, bool trains);
  /// The client's orders were given up, so it may have trained a little, or not loaded what it was sent.
  void distrust(int client);
  /// The client has a new agent, which holds the state that the generation began with.
  void restart(int client);

  /// Whether an upload may have this name.
  bool is_upload(const std::string& name) const;
  /// Why an upload does not fit the model, if that shows without unpacking it.
  std::optional<std::string> objection(const TensorValue& upload) const;
  /// A weight or a change that was asked for and is not among the tensors, with its stage.
  std::optional<std::pair<std::string, int>> find_missing(const std::vector<TensorValue>& tensors,
                                                          const Names& asked) const;

  /// What the clients of data_parallel upload at a step: their changes, or one chunk of their weights.
  Names step_uploads(int64_t step) const;
  /// The mean of such uploads, which are in the clients' order, and then the tensors that carry it back.
  /// The mean gradients are multiplied by `step_weight`.
  work::Average step_average(const std::vector<Upload>& uploads, double step_weight) const;
  std::vector<TensorValue> addressed(const TensorMap& means) const;

  /// What a client uploads at the end of its turn.
  Names turn_uploads() const;
  void end_turn(Upload upload);
  /// The mean of the round's turns. It has no entries where the clients share one state.
  work::Average round_average() const;
  /// Takes that mean. Returns the state that the round has changed, for its checkpoint.
  TensorMap end_round(TensorMap means);

 private:
  /// Names of state, each with its stage.
  using Homes = std::map<std::string, int>;
  struct Holding {
    /// Whether its common state is the current one, and whether it has been given its own.
    bool has_common = true;
    bool has_own = false;
    /// It, or its copy on a server, has optimizer state from orders that were given up.
    bool has_leftovers = false;
  };

  std::string own_key(const std::string& name, int client) const;
  void mark_all_stale();

  const Clients& clients_;
  const CheckpointState& state_;
  Homes weights_;
  /// The weights that have gradients.
  std::set<std::string> parameters_;
  /// The weights and whatever else all clients start a turn with, and what each has for itself.
  Homes common_;
  Homes own_;
  /// The names under which the weights' changes travel, each with its weight.
  std::map<std::string, std::string> changes_;
  std::vector<Names> chunks_;
  /// By client.
  std::vector<Holding> holdings_;
  bool has_ended_a_turn_ = false;
  /// The turns that this round has finished, by client, and what they have changed so far.
  std::map<int, Upload> turns_;
  TensorMap changed_;
};

}  // namespace baton
