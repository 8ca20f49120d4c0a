// The rounds of a group of clients within one generation. In a round each chosen client has a turn: it loads
// what it lacks, runs its batches and uploads its state. Every round of training ends in a checkpoint, so no
// replay goes back past one. An evaluation is a round without the upload.
#pragma once

#include "baton/orchestrator/coordinator/averager.h"
#include "baton/orchestrator/coordinator/dispatcher.h"
#include "baton/orchestrator/coordinator/feeder.h"

namespace baton {

class Rounds {
 public:
  /// All of these must outlive it.
  Rounds(const Program& program, const Clients& clients, const Phase& phase, const Deployment& deployment,
         Dispatcher& dispatcher, Feeder& feeder, Vault& vault);

  /// Whether no round is under way.
  bool is_idle() const { return state_ == State::idle; }
  /// Begins the round that starts with this item, among the clients that are in `present`.
  void begin(int64_t item, const Names& present);
  /// Issues what can go out now, but no step after `last_step`. Returns whether that held an order back.
  bool issue(double now_ms, int64_t last_step);
  /// Returns the client whose turn this ends, where they take turns.
  std::optional<std::string> take(Ticket ticket);
  /// Items before this one need no more orders.
  int64_t issued() const;
  /// Ends the round once it is over. A round of training gives its report.
  std::optional<RoundReport> conclude(int64_t done);

  /// Whether the round can go on without this client.
  bool can_spare(const std::string& device) const;
  /// Goes on without it, and returns the tickets that were waiting only for it.
  std::vector<Ticket> drop(const std::string& device, const std::string& why);
  /// A client that has passed the deadline and can be spared.
  std::optional<std::string> find_straggler(double now_ms) const;

 private:
  enum class State : uint8_t { idle, turns, checkpoint };

  struct Turn {
    enum class State : uint8_t { waiting, running, uploading, ended };

    int client = 0;
    State state = State::waiting;
    int64_t next = 0;  ///< item
    int open = 0;      ///< orders
    int64_t samples = 0;
    /// When its time began to count.
    double since_ms = 0;
    /// What it last uploaded, with the samples of its last batch.
    Upload upload;
  };

  const std::string& name_of(const Turn& turn) const { return clients_.members[turn.client].name; }
  bool is_in_lock_step() const { return trains_ && clients_.scheme == Clients::Scheme::data_parallel; }
  void choose(const Names& present);
  void send(Turn& turn, Order order, int64_t item, Feeder::Feed feed = {});
  void start(double now_ms, Turn& turn);
  /// False if it has none for this item.
  bool send_batch(Turn& turn, int64_t item);
  void close(Turn& turn);
  bool issue_alone(Turn& turn, int64_t last_step);
  bool issue_in_lock_step(double now_ms, int64_t last_step);
  void exchange();
  void end_turns();

  const Program& program_;
  const Clients& clients_;
  const Deployment& deployment_;
  Dispatcher& dispatcher_;
  Feeder& feeder_;
  Vault& vault_;
  Averager averager_;

  State state_ = State::idle;
  bool trains_ = false;
  int64_t first_ = 0;
  int64_t end_ = 0;
  /// Without those that were dropped.
  std::vector<Turn> turns_;
  /// The term that is trained on, if there is only one.
  const Loss* only_term_ = nullptr;
  RoundReport report_;
  /// In lock step: the item that all are at, and whether its batches are out.
  int64_t next_ = 0;
  bool gathering_ = false;
};

}  // namespace baton
