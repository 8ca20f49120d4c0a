// The stages of one plan, compiled, in as many copies as the plan asks for. It does the jobs that compute.
#pragma once

#include <deque>
#include <optional>

#include "baton/agent/worker/client_means.h"
#include "baton/agent/worker/link_coder.h"
#include "baton/agent/worker/replica_sums.h"
#include "baton/agent/worker/stage_copy.h"
#include "baton/agent/worker/step_memory.h"
#include "baton/agent/worker/work_counter.h"
#include "baton/protocol/contracts/footprint.h"

namespace baton {

/// Lives from a LoadJob until the next, or until the memory is needed for something else.
class LoadedStages {
 public:
  struct Options {
    /// 0 for no limit.
    int64_t limit_bytes = 0;
    /// As in StageOptions.
    uint64_t secret = 0;
    /// For snapshots and uploads.
    Spool spool;
  };

  /// Throws if the stages pass the limit. The back end and the counter must outlive it.
  LoadedStages(const LoadJob& job, const Options& options, Backend& backend, WorkCounter& work);
  /// The stages report their progress to this very object.
  LoadedStages(const LoadedStages&) = delete;
  LoadedStages& operator=(const LoadedStages&) = delete;

  const Footprint& footprint() const { return footprint_; }

  TaskDone run(TaskJob& job);
  TaskDone run(const SumJob& job) { return sums_.at({job.copy, job.stage}).run(job); }
  TaskDone run(const MeanJob& job) { return means_.value().run(job, copies_.at(0)); }
  TaskDone run(const RestoreJob& job);
  TaskDone run(const UploadJob& job);
  TaskDone run(const BlendJob& job);
  TaskDone run(const UpdateJob& job);
  StageCopy& copy(int number) { return copies_.at(number); }
  /// The mean of the copies' weights, each with its share, in the spool.
  TensorMap mean_weights(const std::vector<double>& shares) const;
  /// Copies of all that training changes, in the spool.
  TensorMap snapshot() const;
  /// Those of them that another replica uploads.
  std::set<std::string> uploaded_by_others() const;
  void stop_remembering_steps();

 private:
  /// The time of a task that is profiled, by activity.
  struct Timing {
    double noted_ms = 0;
    std::map<std::string, double> seconds;
  };

  /// The evaluation that is under way.
  struct Counting {
    /// Of the order for its first batch.
    int64_t sequence = -1;
    TensorMap counts;
  };

  void allow_packed_weights(int64_t limit_bytes);
  /// An activity, such as a kernel, has just ended.
  void note(const std::string& activity);
  /// Runs the task, and puts copies of what it gives into `done`. The metrics have their values once the back
  /// end has fetched them.
  TensorMap run_task(const TaskJob& job, Stage& stage, TaskDone& done);
  void take_norms(Stage& stage, int index, const TensorMap& changes, TaskDone& done) const;
  void note_checksums(const Stage& stage, int index, TaskDone& done) const;
  /// After the last pass: the norms, and the update too if the back end can decide on it.
  void finish_step(const TaskJob& job, TaskDone& done);
  /// Takes the answers out of the results, and with an evaluation's last batch puts their counts in.
  void count_answers(const TaskJob& job, const Stage& stage, TaskDone& done);
  TensorMap mean_of_copies(int stage, const BlendJob& job);
  void average_versions_into(StageCopy& copy);

  Backend& backend_;
  WorkCounter& work_;
  Spool spool_;
  std::optional<Packing> exchange_;
  /// Set for a client that shares its means.
  std::optional<ClientMeans> means_;
  LinkCoder coder_;
  /// By copy and replicated stage.
  std::map<std::pair<int, int>, ReplicaSums> sums_;
  /// The stages for which another replica speaks.
  std::set<int> followed_;
  bool has_versions_;
  bool reports_checksums_;
  /// No other device waits for its work, so a GPU may hold a step back and start it as a whole.
  bool works_alone_;
  /// The stage that has all of a step's gradients, if one has. It need not ask how to clip, or whether to
  /// skip.
  std::optional<int> deciding_stage_;
  double clip_norm_;
  std::map<std::string, AnswerCounts> counted_;
  /// By copy and stage.
  std::map<std::pair<int, int>, Counting> counts_;
  std::optional<Timing> timing_;
  std::deque<StageCopy> copies_;
  /// By copy and stage.
  std::map<std::pair<int, int>, StepMemory> steps_;
  /// With versions: the copy that has the newest weights.
  int latest_ = 0;
  Footprint footprint_;
  /// The sizes in which the training data arrives. Not under a limit: the footprint has no room
  /// for idle blocks beside a batch of another size.
  std::vector<RecycledSize> recycled_;
};

}  // namespace baton
