// The work that the agent's logic hands to the engine, one job at a time, and what comes back.
#pragma once

#include <map>
#include <string>
#include <variant>
#include <vector>

#include "baton/engine/runtime/stage.h"
#include "baton/protocol/messages/messages.h"

namespace baton {

/// A tensor that the agent has, which a plan can start from if it has this checksum.
struct Candidate {
  std::string name;
  Tensor value;
  uint64_t checksum = 0;
};

/// A frozen weight of a plan, as it is stored.
struct FrozenWeight {
  std::string name;
  TensorType type;
  uint64_t checksum = 0;
};

/// Computes checksums, which for a whole model takes longer than heartbeats can wait. Gives Verified.
struct VerifyJob {
  std::vector<Candidate> candidates;
  /// To look for in the agent's cache on disk.
  std::vector<FrozenWeight> frozen;
};

/// Puts frozen weights that have just arrived into that cache. Gives Cached.
struct CacheJob {
  std::vector<Candidate> weights;
};

/// Frees the stages, so that new weights do not arrive beside old ones. Gives Unloaded.
struct UnloadJob {
  /// The limit of the plan that is to come; 0 for none.
  int64_t memory_bytes = 0;
};

/// Compiles the plan's stages, in place of any earlier ones. Gives Ready.
struct LoadJob {
  Plan plan;
  /// In their stored types. They may be references, and are never written to.
  TensorMap weights;
  /// As in an Envelope: it differs for each start of an orchestrator.
  uint64_t run = 0;
};

/// Runs one pass of one stage. Gives TaskDone.
struct TaskJob {
  int64_t sequence = 0;
  int stage = 0;
  TaskCall call;
  TensorMap inputs;
  int copy = 0;
  bool profiles = false;
  /// As a RunBatch has them.
  int64_t batch = 0;
  bool is_last_batch = false;
  Ints samples;
};

/// Adds the next portions to this replica's slice of a bucket. Gives TaskDone.
struct SumJob {
  int64_t sequence = 0;
  int stage = 0;
  int copy = 0;
  int graph = 0;
  int bucket = 0;
  /// In the stage's Deal. The others follow it, in the same lane.
  int first_portion = 0;
  std::vector<Tensor> slices;
};

/// Tensors by the stage that they are for.
using StageTensors = std::map<int, TensorMap>;

/// Replaces state of one copy. Gives TaskDone.
struct RestoreJob {
  int copy = 0;
  StageTensors tensors;
  /// As in a LoadState.
  Names cleared;
};

/// Makes what an order sends of the state: an UploadState, or any work of secure aggregation. Gives TaskDone.
struct UploadJob {
  Order order;
};

/// One step of a ShareMean. Gives TaskDone.
struct MeanJob {
  enum class Step : uint8_t {
    cut,      ///< sends each client its slices of this one's changes
    average,  ///< sends all clients the mean of the slices that have come
    hold,     ///< puts the clients' means together
  };

  Step step = Step::cut;
  Order order;
  /// This device's, among the order's clients.
  int place = 0;
  /// By the names under which they have come.
  TensorMap slices;
};

/// Makes the given changes, or those that the clients have shared, or else the mean of the copies' own, those
/// of the first copy's next update. Gives TaskDone.
struct BlendJob {
  std::vector<double> shares;
  StageTensors changes;
  double factor = 1;
};

/// Updates stages of one copy with their latest changes. Gives TaskDone.
struct UpdateJob {
  int copy = 0;
  std::vector<int> stages;
  /// Empty for a step that is skipped.
  std::vector<GroupUpdate> updates;
  bool aggregates = false;
};

/// Takes a snapshot of the state. Gives Saved.
struct SaveJob {
  int64_t step = 0;
  int64_t retained_step = 0;
};

/// Takes the samples of an order with a RunBatch from the owned data. Gives TaskDone.
struct FeedJob {
  Order order;
};

/// Writes the final model for the device's owner. Gives Kept.
struct KeepJob {
  /// The bytes of each, by its name.
  TensorMap files;
  std::string lineage;
  /// As in SiteFile.
  KeptWeights kept;
  std::optional<DataShare> data;
};

/// A Describe gives a Description, and a Probe a Profile.
using Job = std::variant<LoadJob, TaskJob, RestoreJob, UploadJob, BlendJob, UpdateJob, SaveJob, FeedJob,
                         Describe, Probe, UnloadJob, VerifyJob, CacheJob, KeepJob, SumJob, MeanJob>;

struct TaskDone {
  std::vector<TensorValue> sends;    ///< for other stages
  std::vector<TensorValue> results;  ///< for the orchestrator
  std::map<std::string, double> metrics;
  /// By stage, once its changes are complete.
  std::map<int, SquaredNorms> norms;
  /// If the task is profiled: its seconds by primitive or other activity.
  std::map<std::string, double> activities;
  /// These three are as in OrderDone.
  std::map<std::string, double> operations;
  std::map<std::string, double> bytes;
  std::map<std::string, double> checksums;
  /// When the job began, and how long it took. The EngineThread fills these in.
  double start_s = 0;
  double seconds = 0;
  /// With a stage's last task, if the step went wrong there.
  std::optional<NonFinite> non_finite;
  /// Each with the place of its receiver among its stage's replicas, or among the clients of a ShareMean.
  std::vector<std::pair<int, TensorValue>> slices;
};

/// For each name, the first candidate that has its checksum.
struct Verified {
  TensorMap weights;
};

/// The same weights, as references into the cache where it had room.
struct Cached {
  TensorMap weights;
};

struct Unloaded {};

/// Copies of all that training changes, the optimizer's state included.
struct Saved {
  int64_t step = 0;
  TensorMap weights;
  /// Those that this device uploads, in pieces with their checksums, and how many tensors those make.
  std::vector<Weight> pieces;
  int64_t uploaded = 0;
};

struct Kept {
  std::string folder;
};

/// Any job may give a Failure instead.
using JobResult =
    std::variant<Ready, TaskDone, Saved, Description, Profile, Unloaded, Verified, Cached, Kept, Failure>;

}  // namespace baton
