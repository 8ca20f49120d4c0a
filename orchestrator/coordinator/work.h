// The slow work that the coordinator hands out, and the answers that come back as events. Anything that reads
// or writes a file, decodes, compiles, searches or passes over a model's weights is here, so the thread that
// sends heartbeats never waits for it. run/slow_work.h carries the requests out.
//
// A request owns all that may change while it is under way. Tensors are shared, since the coordinator never
// writes into one.
#pragma once

#include <memory>
#include <variant>

#include "baton/orchestrator/aggregation/aggregation.h"
#include "baton/orchestrator/checkpoints/checkpoint.h"
#include "baton/orchestrator/coordinator/progress.h"
#include "baton/orchestrator/coordinator/reports.h"
#include "baton/orchestrator/experiment/outline.h"
#include "baton/orchestrator/privacy/draws.h"
#include "baton/protocol/privacy/masked_weights.h"

namespace baton::work {

/// The answer to a request that gives nothing back.
struct Done {};

/// Pools the surveys among the owners' answers. Gives Pooled.
struct Pool {
  std::map<std::string, Describe> questions;
  Descriptions answers;
  /// Set if their statistics have been summed securely.
  std::optional<SumTranscript> statistics;
};

struct Pooled {
  /// What to ask next of the owners that have surveyed.
  std::map<std::string, Describe> questions;
  /// The same answers. After a secure sum each has the survey of all together.
  Descriptions answers;
};

/// Does the part in a private set intersection of the parties whose files are on this machine. Gives Blinded.
struct Blind {
  std::map<std::string, Describe> local_parties;
  Descriptions others;
};

struct Blinded {
  /// Of all parties.
  Descriptions descriptions;
};

/// Reads the rest of the experiment, now that its owners have described their data. Gives Prepared.
struct Prepare {
  Descriptions descriptions;
  /// Set if the run has begun, and goes on from here. The descriptions are then only those that are new.
  std::optional<Checkpoint> from;
};

/// The schedule and the kernels outlive the coordinator.
struct Prepared {
  const RunSchedule* schedule = nullptr;
  /// The distinct kernels of the schedule, which agents time.
  const Graph* kernels = nullptr;
  /// From disk, or empty for a new run.
  Checkpoint start;
};

/// Asks the planner where a segment's stages go. Gives Placed.
struct Place {
  const Segment* segment = nullptr;
  std::vector<Offer> offers;
  Fleet fleet;
  /// A placement to keep if it still fits; may be empty.
  Placement wish;
  /// A written placement that does not fit is an error, instead of being worked around.
  bool insists = false;
};

struct Placed {
  /// Null if a device that cannot be done without is missing, or if nothing fits.
  std::shared_ptr<const Deployment> deployment;
  /// Why nothing fits.
  std::optional<Error> misfit;
  /// The devices that would make it fit by taking their CPUs in place of their GPUs.
  Names too_small_gpus;
};

/// Asks the planner whether the devices' present speeds favour another placement. Gives Compared.
struct Compare {
  const Segment* segment = nullptr;
  std::vector<Offer> offers;
  Fleet fleet;
  Placement current;
  /// As its deployment has them.
  std::vector<Replicas> dealt;
};

struct Compared {
  Placement best;
  /// The time of a step with each of the two placements.
  double current_s = 0;
  double best_s = 0;
  /// How long the weights that would change devices take to get there.
  double transfer_s = 0;
};

/// Gives Hashed.
struct Hash {
  TensorMap tensors;
};

struct Hashed {
  std::map<std::string, uint64_t> checksums;
};

/// Takes an item's samples from the data, and addresses them to the stages that read them. Gives Batch.
struct LoadBatch {
  RunSchedule::Item item;
  std::shared_ptr<const Deployment> deployment;
  /// The finished draft, if an earlier answer for this item had one.
  std::optional<AnswerDraft> written;
  /// For an item that draws a lot.
  Secret secret;
  uint64_t draw = 0;
};

struct Batch {
  std::vector<TensorValue> tensors;
  /// The number of samples, and the loss terms' counts.
  Tally tally;
  /// If set, there is nothing else yet: these answers must be written first.
  std::optional<AnswerDraft> draft;
  /// Set for a lot, whose size decides on the graph.
  std::optional<int> graph;
  /// As in a RunBatch.
  Ints samples;
};

/// Makes the phase's cache of targets, or finds the one that an earlier run has kept. Each generation that
/// fills it begins with this. Gives CacheWritten.
struct OpenCache {
  const Segment* filling = nullptr;
  /// All about the generation's devices and links that decides the bits of the targets.
  std::string arithmetic;
};

/// Puts one block's results into the phase's cache of targets. Gives CacheWritten.
struct WriteCache {
  const Segment* filling = nullptr;
  int64_t block = 0;
  std::vector<TensorValue> results;
};

struct CacheWritten {
  /// The blocks before this one are whole.
  int64_t filled_blocks = 0;
  /// For the user, if the cache was found or kept just now, or could not be.
  std::string news;
};

/// Takes the weighted mean of what clients in lock step have uploaded for a step. Gives Averaged, or
/// BadUpload.
struct Average {
  struct Part {
    int client = 0;
    std::string device;
    /// It may be packed.
    Tensor value;
    double weight = 0;
  };
  struct Entry {
    TensorType type;
    /// In the order of the clients, which fixes the order of the sum.
    std::vector<Part> parts;
    /// The form that the mean is to have.
    Packing packing;
    /// What the mean is multiplied by.
    double factor = 1;
  };
  std::map<std::string, Entry> entries;
};

struct Averaged {
  TensorMap means;
  /// The clients with a part that is not finite.
  std::set<int> not_finite;
};

/// One client's part could not be unpacked, so nothing was averaged.
struct BadUpload {
  std::string device;
  std::string why;
};

/// Looks at all values of a turn's upload. Gives Inspected.
struct Inspect {
  std::vector<TensorValue> tensors;
};

struct Inspected {
  /// The first tensor with a value that is not finite, if any.
  std::string not_finite;
};

/// Adds some of a round's contributions to its aggregation. Only one is under way at a time. Gives
/// Aggregated.
struct Aggregate {
  /// The one that the last answer gave. The round's first request has none, and has `start` instead.
  std::shared_ptr<Aggregation> aggregation;
  RoundStart start;
  std::vector<Contribution> contributions;
  bool finishes = false;
};

struct Aggregated {
  /// One of the two is set: the outcome, if the request finishes.
  std::shared_ptr<Aggregation> aggregation;
  std::optional<RoundOutcome> outcome;
};

/// Takes the masks off the sum of a round. Gives an UnmaskedMean.
struct Unmask {
  MaskedRound round;
};

/// Makes the files of the final model that sites get. Gives Exported.
struct Export {
  TensorMap weights;
};

struct Exported {
  /// The bytes of each, by its name.
  TensorMap files;
};

/// Records that a device's name belongs to a key. It reaches the disk before any later Store. Gives Done.
struct Bind {
  std::string device;
  std::string key;
};

/// Writes the record, but with no more draws than the privacy budget allows. Gives Reserved.
struct ReserveDraws {
  DrawRecord record;
  /// So many are spent already.
  int64_t drawn = 0;
};

struct Reserved {
  int64_t draws = 0;
  /// The budget allows no more.
  bool is_limit = false;
  /// What they cost, if they are more than the experiment's steps.
  std::optional<double> epsilon;
};

/// Saves a checkpoint, after all earlier reports are in the logs. Only one is under way at a time. Gives
/// Done.
struct Store {
  Checkpoint checkpoint;
};

/// Writes the results. The agents get their last words only afterwards, so that those are true. Gives Done.
struct Conclude {
  Outcome outcome;
};

using Task = std::variant<Pool, Blind, Prepare, Place, Compare, Hash, LoadBatch, OpenCache, WriteCache,
                          Average, Inspect, Aggregate, Unmask, Export, Bind, ReserveDraws, Store, Conclude>;
/// Any task may give an Error instead.
using Result =
    std::variant<Done, Pooled, Blinded, Prepared, Placed, Compared, Hashed, Batch, CacheWritten, Averaged,
                 BadUpload, Inspected, Aggregated, UnmaskedMean, Exported, Reserved, Error>;

/// No two requests of one coordinator have the same, so an answer that comes too late is told by it.
enum class Id : int64_t {};

struct Request {
  Id id{};
  Task task;
};

struct Answer {
  Id id{};
  Result result;

  /// The result of the expected type. Throws the Error, if it is one.
  template <typename Expected>
  Expected& get() {
    if (const auto* failure = std::get_if<Error>(&result)) throw Error(*failure);
    return std::get<Expected>(result);
  }
};

/// What the task does, such as "loading a batch".
std::string_view activity_of(const Task& task);

}  // namespace baton::work
