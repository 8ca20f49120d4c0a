// The messages within a generation: orders, the tensors that flow for them, and what the agents report back.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "baton/engine/graph/graph.h"
#include "baton/engine/optim/optimizer.h"
#include "baton/engine/runtime/non_finite.h"
#include "baton/engine/samples/dataset.h"
#include "baton/protocol/messages/connection_messages.h"
#include "baton/protocol/privacy/secure_sum.h"

namespace baton {

/// One step of the optimizers.
struct Update {
  /// The learning rate of each of the plan's optimizers.
  std::vector<double> rates;
  /// In the asynchronous pipeline: the new weights then become the mean of all versions.
  bool aggregates = false;
};

/// Trains or evaluates on one batch.
struct RunBatch {
  /// Among each StageProgram's graphs.
  int graph = 0;
  Source source = kTraining;
  /// For owners: which batch of its source, from 1.
  int64_t number = 0;
  int64_t first_sample = 0;  ///< as in TaskCall
  /// For owners: the weight of each loss term.
  std::vector<double> weights;
  /// Set if the batch trains. Where gradients are averaged first, an ApplyMean makes the update instead.
  std::optional<Update> update;
  /// For owners: among the shares of their Feeding.
  int share = 0;
  /// It is the last batch of an evaluation or a prediction, or of one client's part in that.
  bool is_last = false;
  /// If the links send changes: a number for each sample, which is the same in each epoch.
  Ints samples;
  /// For an owner that draws a lot: what that and the step's noise follow from, with its secret.
  uint64_t draw = 0;
};

/// Replaces state with the tensors that come with the order.
struct LoadState {
  /// How many come to this device.
  int64_t tensors = 0;
  /// State that is to be as before the first update. A device passes over what it does not have.
  Names cleared;
};

/// Sends state to the orchestrator.
struct UploadState {
  /// As StateKey prints them. A device sends those that it has.
  Names names;
};

/// Ends a turn under secure aggregation. The device writes the copy's optimizer state to its own disk, and
/// sends only a number for it, with which a LoadState brings it back. It also sends kTurnCheck.
struct KeepState {
  /// Of the kind `kept`.
  Names names;
};

/// A server sends the weighted mean of its copies' weights.
struct UploadMean {
  /// By copy.
  std::vector<double> shares;
};

/// A result that is not finite if some of a turn's state is not.
inline constexpr const char* kTurnCheck = "turn#check";
/// The answer to a SumStep, as bytes.
inline constexpr const char* kSumAnswer = "sum#answer";

/// The order's clients take the mean of their last batches' changes among themselves, and each holds it for
/// the next ApplyMean. Nothing else changes, so it can be given up, and ordered again for fewer clients. See
/// contracts/mean_layout.h.
struct ShareMean {
  /// For each of the clients: the weight of its gradients, and of its statistics. Both are 0 for one that had
  /// no batch.
  std::vector<double> counts;
  std::vector<double> samples;
  /// What the mean of the gradients is multiplied by.
  double factor = 1;
};

/// An update with mean changes: those that come with the order, or those that a ShareMean has left, or else
/// the mean of the copies' own.
struct ApplyMean {
  Update update;
  /// Each copy's weight in the mean.
  std::vector<double> shares;
  /// How many changes come to this device.
  int64_t tensors = 0;
  /// What the mean of the copies' gradients is multiplied by.
  double factor = 1;
};

/// One piece of work for the devices that get it. The orchestrator sends several ahead.
struct Order {
  /// Its number, which no other order of the generation has.
  int64_t sequence = 0;
  int64_t step = 0;
  std::variant<RunBatch, LoadState, UploadState, ApplyMean, KeepState, SumStep, UploadMean, ShareMean> work;

  /// The clients that take part.
  Names clients;
  /// Which of this device's copies of its stages takes part.
  int copy = 0;

  /// The order that this device must finish before it begins this one; -1 for none.
  int64_t after = -1;
  /// In the asynchronous pipeline: the order whose update must come before this one's; -1 for none.
  int64_t behind = -1;
  /// All orders before this one are over on every device.
  int64_t oldest_open = 0;

  /// Whether to send a snapshot of the state afterwards.
  bool snapshot = false;
  /// No plan will start from before this step, so older copies in memory can go.
  int64_t settled_step = 0;
  /// No checkpoint on the orchestrator's disk is from before this step, so older kept shares can go.
  int64_t retained_step = 0;

  /// Whether OrderDone is to have the `seconds`.
  bool profiles = false;
  /// Whether OrderDone is to have the `spans`.
  bool traces = false;

  /// That of a RunBatch that trains, or of an ApplyMean. Null for all other work.
  const Update* update() const;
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
  /// It is as large as the weights, and not as a batch: a client's state or gradient, or their mean. So its
  /// receiver may get it as a reference.
  bool is_state = false;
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
using Crossings = std::map<std::pair<Party, std::string>, Traffic>;

/// One job of an engine, on the orchestrator's clock.
struct Span {
  /// A pass, or "update", "snapshot" and the like.
  std::string name;
  int stage = -1;
  int micro_batch = -1;
  double start_s = 0;
  double seconds = 0;
};

/// A device has done its part of an order.
struct OrderDone {
  int64_t sequence = 0;
  std::map<std::string, double> metrics;
  double gradient_norm = 0;  ///< before clipping; the step was skipped if it is not finite
  /// How many tensors it has sent the orchestrator for this order.
  int64_t results = 0;
  /// What it has sent since its last OrderDone or Snapshot.
  Crossings crossings;
  /// How long its engine worked on the order.
  double busy_s = 0;
  /// That time, by primitive or other activity.
  std::map<std::string, double> seconds;
  std::vector<Span> spans;
  /// If the order gave values that are not finite: where they began on this device.
  std::optional<NonFinite> non_finite;
  /// With `seconds`: the work of each activity, as a KernelWork has it.
  std::map<std::string, double> operations;
  std::map<std::string, double> bytes;
  /// If the plan asks for them: whole numbers for each gradient, and for each tensor that a stage has sent,
  /// summed over the micro-batches.
  std::map<std::string, double> checksums;
};

/// Says how many Weights make up the agent's share of a checkpoint.
struct Snapshot {
  int64_t step = 0;
  int64_t tensors = 0;
  Usage usage;
  Crossings crossings;
};

}  // namespace baton
