// The messages between the orchestrator and its agents, as plain structs. docs/architecture.md shows their
// order.
#pragma once

#include <map>
#include <string>
#include <variant>
#include <vector>

#include <array>
#include <optional>
#include "baton/engine/data/partition.h"
#include "baton/engine/formats/packing.h"
#include "baton/engine/graph/graph.h"
#include "baton/engine/losses/loss.h"
#include "baton/engine/optim/optimizer.h"

namespace baton {

/// An agent asks to join. The only message that is read from a peer that is not admitted.
struct Hello {
  std::string name;
  std::string secret;
  int64_t pid = 0;
  int port = 0;  ///< where other agents can dial it; 0 if it does not listen
  /// Another for each connection that it makes, so that a Hello said twice is told from a return.
  uint64_t session = 0;
  int64_t memory_bytes = 0;  ///< the most that its owner and its machine allow
};

struct Welcome {
  int64_t heartbeat_timeout_ms = 0;
  uint64_t session = 0;
  /// How long to go on dialling an orchestrator that is gone.
  int64_t patience_ms = 0;
};

/// Makes a device or its links slower than they are, for experiments.
struct Emulation {
  double slowdown = 1;
  /// Each way on each link; 0 for no limit.
  double bytes_per_s = 0;
  double latency_ms = 0;

  bool operator==(const Emulation&) const = default;
};

struct Usage {
  int64_t sent_bytes = 0;
  int64_t received_bytes = 0;
  int64_t relayed_bytes = 0;  ///< the part of sent_bytes that went to other agents through the orchestrator
  int64_t peak_rss_bytes = 0;
  int64_t chunks = 0;  ///< received
  int64_t rss_bytes = 0;
  /// Since it started: how long its engine has worked, and the processor time of its messages and sockets.
  double computing_s = 0;
  double sending_s = 0;
  /// Such as "battery", from 0 to 1, and "temperature", in degrees Celsius, where the system gives them.
  std::map<std::string, double> sensors;
  /// By party.
  std::map<std::string, double> round_trips_s;
};

/// Both ways. The orchestrator's is empty.
struct Heartbeat {
  Usage usage;
  /// Counts the jobs and kernels that its engine has begun or done.
  int64_t work = 0;
  bool busy = false;
  /// It wants to hand its stages over and go.
  bool leaving = false;
};

struct StageProgram {
  int index = 0;
  int in_flight = 1;
  /// One for each shape of step. An Order picks among them.
  std::vector<Graph> graphs;
};

struct Peer {
  std::string name;
  std::string key;
  std::string address;  ///< empty if it cannot be dialled
  /// Of the link to it.
  Emulation emulation;
};

/// Asks an agent to time kernels. Without any, it says only how its pace has changed since it last did.
struct Probe {
  /// Each node by itself.
  Graph kernels;
  OptimizerGroups optimizers;
  // As in a Plan.
  int threads = 0;
  int64_t memory_bytes = 0;
  std::string backend = "auto";
  std::vector<Peer> peers;
};

struct Profile {
  std::string backend;
  int threads = 0;
  /// For each kernel; NaN if it could not be run. Some may be from an earlier run.
  std::vector<double> seconds;
  /// For one value of a parameter.
  double update_s = 0;
  /// How much longer than those times it takes now.
  double pace = 1;
  /// The primitives that its back end does not have.
  Names lacks;
  int64_t free_bytes = 0;
};

/// Asks an agent to time its links to these parties, with Pings.
struct MeasureLinks {
  Names parties;
};

struct Ping {
  /// Negative where it only follows the round trip.
  int64_t number = 0;
  Tensor payload;
};

struct Pong {
  int64_t number = 0;
  /// On the clock of whoever answers.
  double time_ms = 0;
};

struct LinkSpeed {
  double bytes_per_s = 0;
  /// One way.
  double latency_s = 0;
};

/// Without the parties that never answered.
struct LinkReport {
  std::map<std::string, LinkSpeed> links;
};

/// How tensors cross between two agents.
struct LinkCodecs {
  Packing activations;
  Packing gradients;
};

/// Asks an owner what its data is like. `block` is its entry of `data`, as paths, with parts on separate
/// lines, and their values.
struct Describe {
  std::map<std::string, std::string> block;
  uint64_t seed = 0;
  /// For a client: its number in its group, and the partition of which it takes that share. With one client
  /// in the partition, it takes all.
  std::optional<int> client;
  Partition partition;
  bool operator==(const Describe&) const = default;
};

struct FieldDescription {
  std::string name;
  TensorType type;
  bool pictures = false;
  uint64_t checksum = 0;
  /// As in Encoding. The names themselves stay.
  uint64_t vocabulary = 0;
  bool operator==(const FieldDescription&) const = default;
};

struct SourceDescription {
  std::vector<FieldDescription> fields;
  /// Hashes, if the block has an `id`.
  std::vector<uint64_t> ids;
  int64_t skipped = 0;
};

/// All that the orchestrator learns of owned data.
struct Description {
  BySource<SourceDescription> sources;
};

/// A stage that reads a field, or a term's scale, in one lane of a graph.
struct Route {
  int graph = 0;
  int stage = 0;
  int lane = 0;
  std::string name;
};

/// How an owner feeds its samples to the stages.
struct Feeding {
  Describe request;
  /// Of the description that the run was planned with.
  uint64_t checksum = 0;
  /// The rows that all parties have, in their common order. Empty for all.
  BySource<Ints> rows;
  int64_t batch_size = 1;
  bool shuffle = false;
  uint64_t shuffle_seed = 0;
  std::vector<Route> routes;
  /// The terms that count its labels or mask, by their place in an Order's weights. Of each, only the name
  /// and what counting and checking need cross the wire.
  std::map<int, Loss> terms;
};

/// One device's share of a generation. A spare's has no stages.
struct Plan {
  uint64_t seed = 0;
  OptimizerGroups optimizers;
  double clip_norm = 0;
  // The experiment's limits for this device; 0 where it sets none.
  int threads = 0;
  int64_t memory_bytes = 0;
  std::string backend = "auto";
  Names stage_devices;
  std::vector<StageProgram> stages;
  std::vector<Peer> peers;
  /// The checkpoint that it starts from.
  int64_t step = 0;
  /// The checksum of each tensor that its stages start with. Any copy with that checksum will do.
  std::map<std::string, uint64_t> state;
  /// Whether it has the memory to keep its own snapshots, and a neighbour's.
  bool keeps_copies = false;
  /// The device that gets replicas of its snapshots, if any.
  std::string replica_to;
  /// The stages that have state to update. Only they exchange Norms, so the others can work ahead.
  std::vector<int> updating_stages;
  /// Set for an owner.
  std::optional<Feeding> feeding;
  /// The stages whose state stays on this device, and the tensors of `state` that it must find on its own
  /// disk.
  std::vector<int> keeping_stages;
  Names stored;
  /// The stages that run on the client that an order names, whatever `stage_devices` says.
  std::vector<int> client_stages;
  /// Where it runs its stages once for each client: the graphs that each copy needs.
  std::vector<std::vector<int>> copies;
  /// Set if a batch updates nothing, because its gradients are averaged first. They are sent in this form,
  /// and the copies share their state.
  std::optional<Packing> exchange;
  /// Above 1 in the asynchronous pipeline: it has this many copies, which take the steps in turn and share
  /// the optimizer's state. Each holds the weights that its step began with.
  int versions = 1;
  LinkCodecs codecs;
  /// Tells apart the runs that share a token; empty for the one that made it.
  std::string lineage;
};

/// The answer to a Plan: the tensors of which the agent has no copy.
struct Need {
  Names names;
};

/// A tensor of state as it was after `step`: to an agent that needs it, or from one as a part of a snapshot.
struct Weight {
  std::string name;
  Tensor value;
  int64_t step = 0;
  /// For a neighbour's memory. It yields to other traffic, and to a newer replica.
  bool replica = false;
};

/// The stages are compiled and have their weights.
struct Ready {
  std::string backend;
  int threads = 0;
  int64_t planned_bytes = 0;
  std::string processor;  ///< as Backend::processor gives it
};

/// In an order's uploads: a parameter's gradient or a statistic's next value, and what a sparse exchange has
/// not sent of a gradient yet.
inline constexpr const char* kChangeSuffix = "/change";
inline constexpr const char* kResidualSuffix = "/residual";

/// One piece of work for the devices that get it. The orchestrator sends several ahead.
struct Order {
  enum class Kind : uint8_t {
    batch,   ///< to train or evaluate on
    load,    ///< the tensors that come with it replace state
    upload,  ///< the tensors in `uploads` go to the orchestrator
    apply,   ///< an update with mean changes: those that come with it, or else the copies' own
  };

  /// Its number, which no other order of the generation has.
  int64_t sequence = 0;
  int64_t step = 0;
  int graph = 0;
  bool trains = false;
  std::vector<double> rates;  ///< one for each of the plan's optimizers
  /// Whether to send a snapshot of the state after it.
  bool snapshot = false;
  /// No plan will start from before this step, so older copies can go.
  int64_t settled_step = 0;
  /// No checkpoint on the orchestrator's disk is from before this step, so older kept shares can go.
  int64_t retained_step = 0;
  /// For owners: which batch of its source, from 1, and each term's weight.
  int64_t batch = 0;
  std::vector<double> weights;
  Kind kind = Kind::batch;
  /// The order that this device must finish first; -1 for none. All before `oldest_open` are over everywhere.
  int64_t after = -1;
  int64_t oldest_open = 0;
  /// The clients that take part, and which of this device's copies does.
  Names clients;
  int copy = 0;
  int64_t first_sample = 0;  ///< as in TaskCall
  /// How many tensors come with a load or an apply.
  int64_t loads = 0;
  /// A device sends those that it has.
  Names uploads;
  /// For an apply: each copy's weight in the mean.
  std::vector<double> shares;
  /// With several versions: the order whose update must come first, and whether the new weights then become
  /// the mean of all versions.
  int64_t behind = -1;
  bool aggregates = false;
  /// Whether OrderDone is to have the `seconds`, and the `spans`.
  bool profiles = false;
  bool traces = false;
  Source source = kTraining;
};

/// These orders are given up, because their client is gone or late.
struct Abandon {
  Ints sequences;
};

/// An input of a stage: data, an activation or an external error. Also a result, a load or an upload.
struct TensorValue {
  int64_t sequence = 0;
  int stage = 0;
  int micro_batch = kOncePerStep;
  std::string name;
  Tensor value;
};

/// Among the updating stages, at the end of a training step. All then clip, or skip the step, alike.
struct Norms {
  int64_t sequence = 0;
  int stage = 0;
  SquaredNorms squared;
};

struct Traffic {
  int64_t tensors = 0;
  int64_t bytes = 0;

  void operator+=(const Traffic& more) {
    tensors += more.tensors;
    bytes += more.bytes;
  }
};
/// The tensors that were handed to the transport, by receiver and name.
using Crossings = std::map<std::pair<std::string, std::string>, Traffic>;

/// One job of an engine, on the orchestrator's clock.
struct Span {
  /// A pass, or "update", "snapshot" and the like.
  std::string name;
  int stage = -1;
  int micro_batch = -1;
  double start_s = 0;
  double seconds = 0;
};

struct OrderDone {
  int64_t sequence = 0;
  std::map<std::string, double> metrics;
  double gradient_norm = 0;  ///< before clipping; the step was skipped if it is not finite
  /// How many tensors it has sent the orchestrator for this order.
  int64_t results = 0;
  /// Since it last reported any.
  Crossings crossings;
  /// How long its engine worked on the order.
  double busy_s = 0;
  /// That time, by primitive or other activity.
  std::map<std::string, double> seconds;
  std::vector<Span> spans;
};

/// In a snapshot, a tensor that stays on its device is replaced by its checksum, under its name with this
/// ending.
inline constexpr const char* kKeptSuffix = "#kept";

/// Says how many Weights make up the agent's share of a checkpoint.
struct Snapshot {
  int64_t step = 0;
  int64_t tensors = 0;
  Usage usage;
  Crossings crossings;
};

/// A direct link to another agent broke, so messages may be missing.
struct LinkLost {
  std::string peer;
};

/// From an agent: it cannot go on. To an agent: it is refused, or the run has failed.
struct Failure {
  Code code = Code::internal;
  std::string message;
  /// From an agent whose GPU is lost: it may not compute on anything else.
  bool is_final = false;
};

/// The agent may leave.
struct Stop {
  std::string why;
};

/// The orchestrator has dropped this connection, and the agent should make a new one.
struct Reconnect {};

using Message =
    std::variant<Hello, Welcome, Heartbeat, Plan, Weight, Ready, Order, TensorValue, Norms, OrderDone, Need,
                 Snapshot, LinkLost, Failure, Stop, Reconnect, Describe, Description, Abandon, Emulation,
                 Probe, Profile, MeasureLinks, Ping, Pong, LinkReport>;

/// Counts the message, if it is a tensor.
inline void count_crossing(Crossings& crossings, const std::string& to, const Message& message) {
  const auto* weight = std::get_if<Weight>(&message);
  const auto* tensor = std::get_if<TensorValue>(&message);
  if (weight == nullptr && tensor == nullptr) return;
  crossings[{to, weight != nullptr ? weight->name : tensor->name}] +=
      {1, std::ssize((weight != nullptr ? weight->value : tensor->value).bytes())};
}

/// The run and the generation make a stale message harmless. Each start of the orchestrator picks a new
/// `run`.
struct Envelope {
  uint64_t run = 0;
  int64_t generation = 0;
  Message message;
};

/// Heartbeats go out several times within the timeout, and often enough to notice a closed connection soon.
constexpr double heartbeat_interval_ms(int64_t timeout_ms) {
  constexpr double kLongest = 200;
  const double fifth = static_cast<double>(timeout_ms) / 5;
  return fifth < kLongest ? fifth : kLongest;
}

}  // namespace baton
