// Carries out jobs on the engine. It has no thread of its own.
//
// Its parts differ in how long they live. The owned data, the kept shares and the two caches last for the
// agent's whole stay in a run. The back end and the LoadedStages are replaced with each plan.
#pragma once

#include <memory>
#include <optional>

#include "baton/agent/core/jobs.h"
#include "baton/agent/worker/backends.h"
#include "baton/agent/worker/device_limits.h"
#include "baton/agent/worker/kept_results.h"
#include "baton/agent/worker/kept_shares.h"
#include "baton/agent/worker/kernel_times.h"
#include "baton/agent/worker/loaded_stages.h"
#include "baton/agent/worker/memory_watch.h"
#include "baton/agent/worker/owned_data.h"
#include "baton/agent/worker/secure_turns.h"
#include "baton/agent/worker/weight_cache.h"

namespace baton {

class Worker {
 public:
  explicit Worker(DeviceLimits limits);

  /// Never throws: an error comes back as a Failure.
  JobResult execute(Job job);

  /// Grows with every job and kernel, and while data is being read. Any thread may call it.
  int64_t work() const { return work_.count(); }
  /// Whether a job waits for the owner's answer. Any thread may call it.
  bool awaits_owner() const { return consent_.is_asking(); }

 private:
  Description run(const Describe& request);
  Profile run(const Probe& probe);
  Verified run(const VerifyJob& job);
  Cached run(const CacheJob& job);
  Unloaded run(const UnloadJob& job);
  Ready run(LoadJob& job);
  TaskDone run(const FeedJob& job);
  TaskDone run(TaskJob& job);
  TaskDone run(const SumJob& job) { return stages().run(job); }
  TaskDone run(const MeanJob& job) { return stages().run(job); }
  TaskDone run(RestoreJob& job);
  TaskDone run(const UploadJob& job);
  TaskDone run(const BlendJob& job) { return stages().run(job); }
  TaskDone run(const UpdateJob& job) { return stages().run(job); }
  Saved run(const SaveJob& job);
  Kept run(const KeepJob& job);

  /// Throws if none are loaded.
  LoadedStages& stages();
  int threads_within(int asked) const;
  LoadedStages::Options options_for(const Plan& plan) const;
  void give_up_spare_memory();

  DeviceLimits limits_;
  WorkCounter work_;
  Consent consent_;
  OwnedData data_;
  KeptShares shares_;
  KernelTimes times_;
  WeightCache frozen_;
  MemoryWatch memory_;
  Backends backends_;
  int threads_ = 1;
  std::unique_ptr<Backend> backend_;
  std::optional<LoadedStages> stages_;
  std::optional<KeptAnswers> answers_;
  /// Set if the plan has secure aggregation.
  std::optional<SecureTurns> secure_;
  /// As in the Plan.
  int64_t piece_bytes_ = kPieceBytes;
};

}  // namespace baton
