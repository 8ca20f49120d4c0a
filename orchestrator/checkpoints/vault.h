// The orchestrator's own copy of the state: the newest whole checkpoint, and the snapshots that are on their
// way.
#pragma once

#include <optional>
#include <set>
#include "baton/orchestrator/checkpoints/checkpoint.h"
#include "baton/orchestrator/experiment/experiment.h"
#include "baton/protocol/messages.h"

namespace baton {

class Vault {
 public:
  /// What `start` lacks has the model's initial value. Throws if it does not fit the model.
  Vault(const Experiment& experiment, const Checkpoint& start);

  const Checkpoint& newest() const { return newest_; }
  /// Of the newest checkpoint or the frozen weights. Null if there is none.
  const Tensor* find(const std::string& name) const;
  /// Whether a device has kept the tensor, so that only its checksum is here.
  bool is_kept(const std::string& name) const {
    return newest_.state.contains(StateKey{name, StateKey::Kind::kept}.text());
  }
  /// The checksums of all that these stages start with.
  std::map<std::string, uint64_t> checksums(const std::vector<StageProgram>& stages,
                                            const OptimizerGroups& optimizers);
  /// Changes the newest checkpoint.
  void put(const std::string& name, Tensor value) {
    newest_.state[name] = std::move(value);
    checksums_.erase(name);
  }
  /// For a new phase.
  void forget_optimizer_state();

  /// Notes that the order `sequence` asks these devices for their state after `step`.
  void expect(int64_t step, int64_t sequence, const Names& devices);
  /// Whether a checkpoint of this step or a later one is whole or expected.
  bool covers(int64_t step) const {
    return newest_.step >= step || (!open_.empty() && open_.rbegin()->first >= step);
  }
  size_t expected() const { return open_.size(); }
  /// Whether one is still incomplete though its order is before `done`.
  bool is_late(int64_t done) const { return !open_.empty() && open_.begin()->second.sequence < done; }
  /// Whether the device's share of the oldest expected one has arrived.
  bool has_share(const std::string& device) const;

  /// What is not expected, or is given twice, changes nothing.
  void add(const std::string& device, const Weight& weight);
  void add(const std::string& device, const Snapshot& snapshot);
  /// The share of an expected checkpoint that the orchestrator has made itself, from the clients' weights.
  void contribute(int64_t step, TensorMap tensors);
  /// Null for a name that no checkpoint may hold.
  const TensorType* type_of(const std::string& name) const;

  /// Makes the latest whole snapshot whose order is before `done` the newest checkpoint. False if there is
  /// none.
  bool settle(int64_t done);
  /// Forgets the snapshots that are on their way.
  void abandon() { open_.clear(); }

 private:
  struct Share {
    TensorMap tensors;
    std::optional<int64_t> announced;

    bool is_whole() const { return announced == std::ssize(tensors); }
  };
  struct Open {
    int64_t sequence = 0;
    std::map<std::string, Share> shares;
  };

  Share* share_of(const std::string& device, int64_t step);

  const Model& model_;

  /// Of all that a checkpoint may hold.
  std::map<std::string, TensorType> types_;
  Checkpoint newest_;
  std::map<std::string, uint64_t> checksums_;
  std::map<int64_t, Open> open_;  ///< by step
};

}  // namespace baton
