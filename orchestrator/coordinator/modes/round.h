// One round of a group of clients. Each chosen client has a turn: it loads what it lacks, runs its batches
// and uploads its state. Every round of training ends in a checkpoint, so no replay goes back past one. An
// evaluation is a round without the upload.
#pragma once

#include "baton/orchestrator/coordinator/modes/batch_queue.h"
#include "baton/orchestrator/coordinator/modes/client_states.h"

namespace baton {

class Round {
 public:
  /// Begins at the schedule's first item that is not done, among the `present` clients, which are sorted.
  Round(const ModeContext& context, ClientStates& states, const Names& present);

  /// Issues what can go out now, but no step after `last_step`. Returns whether that held an order back.
  bool issue(int64_t last_step);
  void complete(Ticket ticket);
  void take(work::Answer& answer);

  /// Items before this one need no more orders.
  int64_t issued() const;
  bool is_over() const;
  /// Nothing for an evaluation.
  std::optional<RoundReport> report() const { return trains_ ? std::optional(report_) : std::nullopt; }

  /// Whether the client has a turn that has not ended.
  bool needs(const std::string& client) const;
  /// Whether the round can go on without this client.
  bool can_spare(const std::string& client) const;
  void drop(const std::string& client, const std::string& why);
  /// A client that has passed the deadline and can be spared.
  std::optional<std::string> find_straggler() const;

  void check_invariants() const;

 private:
  enum class Part : uint8_t { turns, averaging, checkpoint };
  struct Turn {
    enum class State : uint8_t { waiting, running, uploading, ended };

    int client = 0;
    State state = State::waiting;
    int64_t next_item = 0;
    int open_orders = 0;
    int64_t samples = 0;
    /// When its time began to count towards the deadline, on the awake clock.
    double since_ms = 0;
    /// What it last uploaded, with the samples of its last batch.
    Upload upload;
  };
  /// In data_parallel all clients run an item, upload, and get the mean before the next one.
  struct LockStep {
    int64_t item = 0;
    bool are_batches_out = false;
    /// What this step's mean gradient is multiplied by.
    double step_weight = 1;
  };

  const std::string& name_of(const Turn& turn) const { return clients_.members[turn.client].name; }
  int64_t step_of(int64_t item) const { return report_.step - (end_ - 1 - item); }
  void choose(const Names& present);

  void send(Turn& turn, Order order, int64_t item, work::Batch batch = {});
  void start(Turn& turn);
  /// False while the client's batch for the item is loading. True if it has none.
  bool is_loaded(const Turn& turn, int64_t item);
  /// False if the client has no batch for the item.
  bool send_batch(Turn& turn, int64_t item);
  void close(Turn& turn);
  bool issue_alone(Turn& turn, int64_t last_step);
  /// False if a weight is missing, which drops the client.
  bool check_upload(const Turn& turn, const Names& asked);
  void end_turn(Turn& turn);

  bool issue_in_lock_step(int64_t last_step);
  /// Each returns whether the lock step has moved on.
  bool send_lock_step_batches();
  bool average_lock_step_uploads();
  void send_means(const TensorMap& means);

  void end_turns();
  void begin_checkpoint(TensorMap means);

  ModeContext context_;
  const Clients& clients_;
  ClientStates& states_;
  BatchQueue batches_;
  /// Its items of the schedule.
  int64_t first_;
  int64_t end_;
  bool trains_;
  Part part_ = Part::turns;
  /// Without those that were dropped.
  std::vector<Turn> turns_;
  std::optional<LockStep> lock_step_;
  std::optional<work::Id> averaging_;
  double last_issue_ms_;
  RoundReport report_;
};

}  // namespace baton
