// A group of clients, which each run the same stages on their own samples. docs/federation.md describes it.
#pragma once

#include "baton/engine/samples/batches.h"
#include "baton/orchestrator/aggregation/rule.h"
#include "baton/protocol/messages/messages.h"

namespace baton {

struct Client {
  std::string name;
  BySource<int64_t> samples{};
  /// The rows that were dealt to this client, if the orchestrator reads the data.
  BySource<Ints> rows;
  /// A site that has yet to come counts as having no samples.
  bool is_described = true;
};

/// A client is one share of the data. A seat is a device that runs clients: either each client has its own,
/// with its name, or a few workers take them in turn.
struct Clients {
  enum class Scheme : uint8_t { relay, splitfed_v1, splitfed_v2, fedavg, data_parallel };
  /// What runs in place of the method, for comparison.
  enum class Control : uint8_t { none, pooled, alone };

  Scheme scheme = Scheme::fedavg;
  Control control = Control::none;
  std::string group;
  std::vector<Client> members;
  Names seats;
  bool has_workers = false;

  /// How the data is dealt out. If `partition.clients` is 1, each client has its own files instead.
  Partition partition;
  /// The clients divide each batch of one shuffled data set, as a single device would take it.
  bool divide_batches = false;
  /// They own their data, and each has files of its own. Such sites may come late, be added and refresh their
  /// data.
  bool are_sites = false;
  /// Two of them have the same data.
  bool share_samples = false;
  bool get_final_model = false;
  /// The most samples that one client has.
  BySource<int64_t> most_samples{};
  /// The most training samples that one client had when the run began. They give an epoch its steps for good,
  /// so that a larger site which comes later renumbers no step.
  int64_t epoch_samples = 0;

  /// How many there are, or 0 if `train` decides that; and after how many the model is evaluated, or 0
  /// likewise.
  int64_t rounds = 0;
  int64_t evaluate_every = 0;
  /// The steps of a round; 0 for `local_epochs`.
  int64_t average_every = 0;
  int64_t local_epochs = 1;
  double fraction = 1;
  int64_t min_clients = 1;
  /// How many a new run starts with. Without one it waits for all, and a fault of any ends it.
  std::optional<int64_t> quorum;
  /// 0 for none.
  int64_t deadline_ms = 0;
  /// For FedBuff: a round ends after this many uploads, and the other turns go on into the next. Else 0.
  int64_t buffer = 0;

  /// Set if gradients are averaged at each step.
  std::optional<Packing> exchange;
  /// They then take that mean among themselves, and not through the orchestrator.
  bool share_means = false;
  /// Above 0 for `exchange: partial`, where each step averages one of this many chunks of the weights.
  int64_t chunks = 0;
  DriftCorrection correction;
  AggregationRule aggregation;
  /// With secure aggregation: the fewest clients whose sum is ever unmasked. Else 0.
  int secure_threshold = 0;

  bool sums_securely() const { return secure_threshold > 0; }
  /// The same for the sum of their statistics, in which all take part. Clients that are dealt one data set
  /// have all surveyed the whole of it.
  int statistics_threshold() const {
    return sums_securely() && are_sites
               ? std::max(secure_threshold, (static_cast<int>(members.size()) / 2) + 1)
               : 0;
  }
  /// Whether they train one after another, on one copy of the other stages.
  bool take_turns() const { return scheme == Scheme::relay || scheme == Scheme::splitfed_v2; }
  bool are_in_lock_step() const { return scheme == Scheme::data_parallel; }
  /// Whether the other stages too are averaged, from a copy for each client.
  bool average_all() const { return !take_turns() && !exchange; }
  /// Whether each has its own weights until they are averaged, and its own optimizer state for good.
  bool diverge() const { return scheme != Scheme::relay && !exchange; }
  int64_t round_steps(const Batching& batching) const {
    return average_every > 0 ? average_every : local_epochs * batching.steps_per_epoch();
  }
  /// How many copies of its stages a server has: one for each seat, but in lock step one for each client.
  int server_copies() const;
  /// How many take part in a round, and the fewest with which it goes on.
  int64_t chosen() const;
  int64_t needed() const { return std::max<int64_t>(std::min(min_clients, chosen()), secure_threshold); }
  /// How many clients with training samples these devices can run.
  int64_t count_able(const Names& devices) const;
  /// The device's place among the seats. Nothing if it is none.
  std::optional<int> seat_of(std::string_view device) const;
  /// The device that stands for this client where it does not matter which worker takes it.
  const std::string& usual_seat(int client) const { return seats[client % seats.size()]; }
};

}  // namespace baton
