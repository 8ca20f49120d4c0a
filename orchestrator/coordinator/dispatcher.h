// The orders that are out in one generation. It numbers and sends them, and says when each is done
// everywhere.
#pragma once

#include <set>
#include <tuple>

#include "baton/orchestrator/coordinator/run_state.h"

namespace baton {

/// One order, as the orchestrator remembers it.
struct Ticket {
  /// Its order's. The dispatcher sets it.
  int64_t sequence = 0;
  /// The item of the schedule that it belongs to.
  int64_t item = 0;
  /// The index of its client. Nothing for an order that is no one client's.
  std::optional<int> client;
  /// For such an order: the copy of a server's stages that takes part, and any learning rates.
  int copy = 0;
  std::vector<double> rates;
  /// It only helps to write the item's answers.
  bool writes_answers = false;
  Tally tally;
  /// What the devices have sent the orchestrator for it.
  std::vector<TensorValue> results;
  WorkReport work;
};

class Dispatcher {
 public:
  /// These must outlive it.
  Dispatcher(RunState& run, const Deployment& deployment);

  /// Sends the order to its clients and to all other devices, and each tensor to those that run its stage. A
  /// client's order follows the one before it on the same copy; so does a step of the asynchronous pipeline.
  /// Any other order follows and precedes all. Returns its sequence number.
  int64_t issue(Order order, Ticket ticket, std::vector<TensorValue> tensors = {});

  /// Each returns the ticket that it completes. What is repeated or not expected changes nothing.
  std::optional<Ticket> take(const std::string& device, const OrderDone& done);
  std::optional<Ticket> take(const std::string& device, TensorValue result);

  /// Gives up a client's orders, and stops waiting for its part in the others. Returns those that this
  /// completes.
  std::vector<Ticket> abandon(int client, const std::string& device);
  /// Gives up an order that is no one client's, unless it is done.
  void abandon(int64_t sequence);
  /// The device has a new agent, which has seen none of its earlier orders.
  void restart_line(const std::string& device) { last_in_line_.erase({device, 0}); }

  bool is_idle() const { return open_.empty(); }
  /// The first item that has an open order, or `otherwise` if that is earlier.
  int64_t first_open_item(int64_t otherwise) const;

  void check_invariants() const;

 private:
  struct Open {
    Ticket ticket;
    Names devices;
    /// Those that have not sent their OrderDone.
    std::set<std::string> awaited;
    /// By device: the results that it has announced, less those that have come.
    std::map<std::string, int64_t> owed;
    /// The device, the micro-batch and the name of each result that has come.
    std::set<std::tuple<std::string, int, std::string>> arrived;
  };

  void ask_for_timings(Order& order, bool is_training_step);
  void put_in_line(Order& order, const std::string& device, const Ticket& ticket);
  void send(Order order, const std::string& device, const std::vector<TensorValue>& tensors);
  std::optional<Ticket> close_if_done(int64_t sequence);

  RunState& run_;
  const Deployment& deployment_;
  /// How many copies of its stages each device has, apart from clients, which have one.
  std::map<std::string, int> copies_;
  int64_t next_sequence_ = 0;
  int64_t updates_ = 0;
  double traced_ms_ = -INFINITY;
  /// By sequence number.
  std::map<int64_t, Open> open_;
  /// By device and copy: the order that the next one there must follow.
  std::map<std::pair<std::string, int>, int64_t> last_in_line_;
};

}  // namespace baton
