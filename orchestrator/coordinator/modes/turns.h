// The clients' turns. In its turn a client takes a seat, loads what that lacks, runs its batches and, if it
// trains, uploads its state. The turns last for the generation, since with a buffer one may outlive its
// round.
#pragma once

#include <list>

#include "baton/orchestrator/coordinator/modes/batch_queue.h"
#include "baton/orchestrator/coordinator/modes/client_states.h"

namespace baton {

struct Turn {
  enum class State : uint8_t { waiting, running, uploading };

  /// Its items of the schedule, and the round of those.
  int64_t first = 0;
  int64_t end = 0;
  int64_t round = 0;
  bool trains = false;
  /// Null where it takes whatever is current when it starts.
  std::shared_ptr<const CommonState> start;

  State state = State::waiting;
  int64_t next_item = 0;
  int64_t next_part = 0;
  int open_orders = 0;
  /// When its time began to count towards the deadline, on the awake clock.
  double since_ms = 0;
  /// It has the client and the seat. In lock step the rest is that of the last batch.
  Upload upload;

  /// What it has done so far.
  struct Work {
    int64_t samples = 0;
    /// Across the cuts and, in lock step, for the means.
    int64_t bytes = 0;
    /// By group of the optimizer, over the batches that were not skipped.
    std::vector<double> rate_sums;
    int64_t sound_batches = 0;
    int64_t skipped_in_a_row = 0;
    /// With a buffer they count only in the round that takes the upload. Each has its item's place in the
    /// turn.
    std::vector<std::pair<int64_t, Tally>> tallies;
  };
  Work work;

  int client() const { return upload.client; }
};

class Turns {
 public:
  /// The states must outlive it.
  Turns(const ModeContext& context, ClientStates& states);

  /// The seats that can take turns from now on.
  void set_seats(std::vector<int> seats) { seats_ = std::move(seats); }
  /// Turns start in the order in which they are added.
  void add(Turn turn) { under_way_.push_back(std::move(turn)); }
  std::list<Turn>& under_way() { return under_way_; }
  const std::list<Turn>& under_way() const { return under_way_; }
  /// The turns whose uploads are whole, in the order in which they came. A round takes them out.
  std::list<Turn>& uploaded() { return uploaded_; }
  const std::list<Turn>& uploaded() const { return uploaded_; }
  /// Whether the client is in either list.
  bool has(int client) const;
  /// The clients with a turn under way on this device, or waiting for this very one.
  std::vector<int> clients_on(const std::string& device) const;

  /// Issues what can go out now for turns that run by themselves, but no step after `last_step`. Returns
  /// whether that held an order back.
  bool issue(int64_t last_step);
  void complete(Ticket ticket);
  /// Returns false if the answer is to none of its requests.
  bool take(work::Answer& answer) { return batches_.take(answer); }
  /// Gives up a turn that is under way.
  void drop(int client);
  /// Time that a client spends waiting for the orchestrator does not count towards its deadline.
  void note_time();

  // The steps of a turn, for clients that move in lock step.
  void start(Turn& turn, int seat);
  /// False while the client's batch for the item is loading. True if it has none.
  bool is_loaded(const Turn& turn, int64_t item, int64_t part = 0);
  /// False if the client has no such batch.
  bool send_batch(Turn& turn, int64_t item, int64_t part = 0);
  void send(Turn& turn, Order order, int64_t item, work::Batch batch = {});
  void close(Turn& turn);
  /// False if a weight is missing, which loses the device that should have sent it.
  bool check_upload(const Turn& turn, const Names& asked);
  const std::vector<int>& seats() const { return seats_; }

  void check_invariants() const;

 private:
  /// Nothing while the turn must wait.
  std::optional<int> free_seat(const Turn& turn) const;
  bool send_batches(Turn& turn, int64_t last_step);
  void note_batch(Turn& turn, const Ticket& ticket);

  ModeContext context_;
  const Clients& clients_;
  ClientStates& states_;
  BatchQueue batches_;
  /// By graph: what a batch sends between a client and the servers.
  std::vector<int64_t> cut_bytes_;
  std::vector<int> seats_;
  std::list<Turn> under_way_;
  std::list<Turn> uploaded_;
  double noted_ms_;
};

}  // namespace baton
