// The orchestrator's own copy of the training state: the newest whole checkpoint, and the snapshots that are
// on their way from the devices. It lasts for the whole run. It moves references to tensors, and never reads
// their values.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <span>

#include "baton/orchestrator/checkpoints/checkpoint.h"
#include "baton/orchestrator/experiment/experiment.h"
#include "baton/protocol/messages/messages.h"
#include "baton/protocol/messages/pieces.h"

namespace baton {

class CheckpointState {
 public:
  /// What `start` lacks has the model's initial value. Throws if it does not fit the model.
  CheckpointState(const Experiment& experiment, const Checkpoint& start);

  const Checkpoint& newest() const { return newest_; }
  /// A tensor of the newest checkpoint, or a frozen weight in its stored type. Null if there is none, or a
  /// device keeps it.
  const Tensor* find(const std::string& name) const;
  /// Null for a name that no checkpoint may hold.
  const TensorType* type_of(const std::string& name) const;
  /// Whether a device keeps the tensor, so that only its checksum is here.
  bool is_kept(const std::string& name) const;
  /// Changes the newest checkpoint.
  void put(const std::string& name, Tensor value);
  /// A new phase starts its optimizers afresh.
  void forget_optimizer_state();

  /// Those of `names` that are here and have not been hashed since they last changed.
  TensorMap unhashed(const std::set<std::string>& names) const;
  void remember_checksums(const std::map<std::string, uint64_t>& checksums);
  /// For those of `names` that are here or kept. None may be unhashed.
  std::map<std::string, uint64_t> checksums(const std::set<std::string>& names) const;

  /// Notes that these devices are asked for their state after `step`, which the schedule's `item` ends.
  void expect(int64_t step, int64_t item, const Names& devices);
  /// Each adds to a device's share. What is not expected, or is given twice, changes nothing.
  void add(const std::string& device, const Weight& weight);
  void add(const std::string& device, const Snapshot& snapshot);
  /// Adds the share that the orchestrator has made itself, from the clients' uploads.
  void contribute(int64_t step, TensorMap tensors);
  /// Makes the latest whole snapshot the newest checkpoint, among those whose item is before `done`.
  void settle(int64_t done);
  /// Expects no snapshot any more. What has come of the oldest stays until a checkpoint covers its step.
  void abandon();
  BrokenUpload broken_upload(const std::string& device) const;
  /// Whether a part of this step's snapshot is here from an earlier generation.
  bool has_begun(int64_t step) const { return step == begun_step_ && !begun_.empty(); }

  size_t expected_count() const { return expected_.size(); }
  /// Whether a checkpoint of this step or a later one is whole or expected.
  bool covers(int64_t step) const;
  /// Whether a snapshot is still incomplete though its item is before `done`.
  bool is_late(int64_t done) const { return !expected_.empty() && expected_.begin()->second.item < done; }
  /// Whether the device's share of the oldest expected snapshot has arrived.
  bool has_share(const std::string& device) const;

  void check_invariants() const;

 private:
  /// A device's Weights by their names and offsets. So they never hold more than one copy of the state.
  using Pieces = std::map<std::pair<std::string, int64_t>, Weight>;
  struct Share {
    TensorMap tensors;
    std::map<std::string, PieceJoiner> arriving;
    Pieces pieces;
    /// How many tensors the device says that it has sent.
    std::optional<int64_t> announced;

    bool is_whole() const { return announced == std::ssize(tensors); }
  };
  struct Expected {
    int64_t item = 0;
    std::map<Party, Share> shares;
  };

  /// Null unless that share is expected.
  Share* share_of(const std::string& device, int64_t step);

  const Model& model_;
  /// The type of everything that a checkpoint may hold, apart from clients' own copies.
  std::map<std::string, TensorType> types_;
  TensorMap frozen_;
  Checkpoint newest_;
  std::map<std::string, uint64_t> checksums_;
  /// By step.
  std::map<int64_t, Expected> expected_;
  /// What abandon() has kept.
  int64_t begun_step_ = 0;
  std::map<Party, Pieces> begun_;
};

/// The names of all the state that these stages start with, their optimizers' included.
std::set<std::string> start_names(std::span<const StageProgram> stages, const OptimizerGroups& optimizers);

}  // namespace baton
