// The state that travels between the orchestrator and the clients in one generation: what each seat must load
// and upload, and where the uploads go. The sums themselves are slow work.
#pragma once

#include "baton/orchestrator/coordinator/modes/work_mode.h"

namespace baton {

/// What all clients start a turn with. It never changes, so a turn that begins late can still have its own.
struct CommonState {
  /// 0 for the state that the generation began with.
  int64_t version = 0;
  TensorMap tensors;
};

/// What one client has uploaded, and the samples that went into it.
struct Upload {
  int client = 0;
  int seat = 0;
  int64_t samples = 0;
  std::vector<TensorValue> tensors;
  /// What its gradients were divided by.
  double count = 0;
};

class ClientStates {
 public:
  explicit ClientStates(const ModeContext& context);

  const std::shared_ptr<const CommonState>& current() const { return current_; }

  struct Loads {
    Names cleared;
    std::vector<TensorValue> tensors;
  };
  /// What the seat lacks to run this client from `start`, which it then counts as having.
  Loads loads_for(int seat, int client, const CommonState& start, bool trains);
  /// The seat's orders were given up, so it may have trained a little, or not loaded what it was sent.
  void distrust(int seat);
  /// The seat has a new agent, which holds the state that the generation began with.
  void restart(int seat);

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
  /// For secure aggregation: the first weights of the clients' own stages.
  MaskedRound masked_round() const;
  /// The bytes of the weights and variates that go to a client and back for one turn.
  int64_t turn_bytes() const { return turn_bytes_; }
  /// Whether the turns' weights are combined at the end of a round. Otherwise the clients share one state, or
  /// each keeps its own.
  bool are_combined() const { return clients_.diverge() && !common_.empty(); }
  /// Takes the client's own state, and what it passes on. Returns what is to be combined of it.
  Contribution end_turn(const Upload& upload);
  RoundStart round_start() const;
  /// Returns the state that the round has changed, for its checkpoint.
  TensorMap end_round(const RoundOutcome& outcome);

 private:
  /// Names of state, each with its stage.
  using Homes = std::map<std::string, int>;
  /// What a seat has, with its copy on a server.
  struct Holding {
    /// Of the common state, unless it has trained since.
    std::optional<int64_t> version = 0;
    /// The client whose own state it has.
    std::optional<int> client;
    /// It may have optimizer state where the checkpoint has none.
    bool has_leftovers = false;
  };

  std::string own_key(const std::string& name, int client) const;
  /// Nothing unless it is one of secure aggregation's own results, with a fixed type.
  std::optional<TensorType> secure_type(const std::string& name) const;
  /// Null if there is none.
  const Tensor* find(const std::string& key) const;
  void load_own(int seat, int client, Loads& loads);
  void load_corrections(int client, Loads& loads) const;
  void replace_common(TensorMap tensors);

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
  /// With secure aggregation: the weights of the clients' stages, which come only masked.
  std::set<std::string> masked_;
  std::vector<Names> chunks_;
  int64_t turn_bytes_ = 0;
  std::shared_ptr<const CommonState> current_;
  /// By seat.
  std::vector<Holding> holdings_;
  /// What this round's turns have changed so far.
  TensorMap changed_;
};

}  // namespace baton
