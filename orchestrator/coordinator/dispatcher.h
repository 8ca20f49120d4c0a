// The orders that are out in one generation. It numbers and addresses them, and says when each is done
// everywhere.
#pragma once

#include <set>
#include <tuple>
#include "baton/orchestrator/coordinator/ledger.h"
#include "baton/orchestrator/planner/deployment.h"

namespace baton {

/// One order, as the orchestrator remembers it.
struct Ticket {
  /// The item of the program that it belongs to.
  int64_t item = 0;
  /// -1 for an order that is no one client's.
  int client = -1;
  Tally tally;
  /// What the devices have sent the orchestrator for it.
  std::vector<TensorValue> results;
  WorkReport work;
};

class Dispatcher {
 public:
  /// These must outlive it.
  Dispatcher(const Experiment& experiment, const Deployment& deployment);

  /// Later orders tell the agents what they can forget.
  void note_checkpoints(int64_t settled_step, int64_t retained_step) {
    settled_step_ = settled_step;
    retained_step_ = retained_step;
  }

  /// As in Order, for all orders from now on.
  void watch(bool profiles, bool traces) {
    profiles_ = profiles;
    traces_ = traces;
  }
  void trace_next_step() { traces_next_ = true; }

  /// Sends the order to its clients and to all other devices, and each tensor to those that run its stage. A
  /// client's order follows the one before it on the same copy; so does a step of the asynchronous pipeline.
  /// Any other order follows and precedes all.
  void issue(Order order, Ticket ticket, std::vector<TensorValue> tensors = {});
  /// Each returns the ticket that it completes. What is repeated or not expected changes nothing.
  std::optional<Ticket> take(const std::string& device, const OrderDone& done);
  std::optional<Ticket> take(const std::string& device, TensorValue result);
  /// Gives up a client's orders, and stops waiting for its part in the others. Returns those that this
  /// completes.
  std::vector<Ticket> abandon(int client, const std::string& device);

  bool is_idle() const { return open_.empty(); }
  /// The first item that has an open order, or `otherwise` if that is earlier.
  int64_t first_open_item(int64_t otherwise) const;
  std::vector<std::pair<std::string, Message>> take_outgoing() { return std::exchange(outgoing_, {}); }

 private:
  struct Open {
    Ticket ticket;
    Names devices;
    std::set<std::string> awaited;
    /// By device: the results that it has announced, less those that have come.
    std::map<std::string, int64_t> owed;
    std::set<std::tuple<std::string, int, std::string>> arrived;  ///< device, micro-batch and name
  };

  std::optional<Ticket> close_if_done(int64_t sequence);

  const Deployment& deployment_;
  /// Of the devices other than clients.
  std::map<std::string, int> copies_;
  int64_t steps_ = 0;
  bool profiles_ = false;
  bool traces_ = false;
  bool traces_next_ = false;
  int64_t settled_step_ = 0;
  int64_t retained_step_ = 0;
  int64_t next_ = 0;
  std::map<int64_t, Open> open_;
  /// By device and copy.
  std::map<std::pair<std::string, int>, int64_t> last_;
  std::vector<std::pair<std::string, Message>> outgoing_;
};

}  // namespace baton
