// Carries out jobs on the engine. It has no thread of its own.
#pragma once

#include <map>
#include <memory>

#include <atomic>
#include <deque>
#include "baton/agent/backends.h"
#include "baton/agent/jobs.h"
#include "baton/agent/kept_shares.h"
#include "baton/agent/kernel_times.h"
#include "baton/agent/owned_data.h"
#include "baton/protocol/footprint.h"

namespace baton {

/// What the device's owner allows. Between these and the experiment's, the lower limit wins; 0 is no limit.
struct DeviceLimits {
  int threads = 0;
  int64_t memory_bytes = 0;
  std::string backend = "auto";
  OwnerRules owner;
  /// Where it keeps the shares of this run.
  std::filesystem::path shares;
  /// The seed of its noise in this run.
  uint64_t secret = 0;
  /// Where it keeps the times of its kernels.
  std::filesystem::path times;
  int gpu = 0;

  /// The limit on memory, or the machine's memory if that is less.
  int64_t usable_bytes() const;
};

class Worker {
 public:
  explicit Worker(DeviceLimits limits)
      : limits_(std::move(limits)),
        data_(limits_.owner),
        shares_(limits_.shares),
        times_(limits_.times),
        backends_(limits_.backend, limits_.gpu) {}

  /// Never throws: an error comes back as a Failure.
  JobResult execute(Job job);

  /// Grows with every job and kernel. Any thread may read it.
  int64_t work() const { return work_.load(std::memory_order_relaxed); }

 private:
  struct Working {
    Stage stage;
    /// What its next update applies.
    TensorMap changes;
  };
  /// By stage.
  using Copy = std::map<int, Working>;

  void compile(const LoadJob& job, size_t copy);
  int threads_within(int asked) const;
  Tensor pack_for(int from, const Output& output, const Tensor& value) const;
  void note(const std::string& activity);
  void catch_up(Copy& copy);
  void aggregate(Copy& copy);
  Tensor pack_change(Stage& stage, const std::string& name, const Tensor& change) const;

  Profile run(Probe& job);
  Verified run(VerifyJob& job);
  Unloaded run(UnloadJob& job);
  Ready run(LoadJob& job);
  TaskDone run(TaskJob& job);
  TaskDone run(RestoreJob& job);
  TaskDone run(UploadJob& job);
  TaskDone run(BlendJob& job);
  TaskDone run(UpdateJob& job);
  Saved run(SaveJob& job);
  TaskDone run(FeedJob& job);
  Description run(Describe& job) { return data_.describe(job); }

  DeviceLimits limits_;
  OwnedData data_;
  KeptShares shares_;
  KernelTimes times_;
  Backends backends_;
  std::unique_ptr<Backend> backend_;
  std::deque<Copy> copies_;
  std::optional<Packing> exchange_;
  LinkCodecs codecs_;
  Names stage_devices_;
  bool has_versions_ = false;
  /// With versions: the copy that has the newest weights.
  int latest_ = 0;
  /// While a task profiles.
  std::optional<double> noted_ms_;
  std::map<std::string, double> activities_;
  std::atomic<int64_t> work_ = 0;
};

}  // namespace baton
