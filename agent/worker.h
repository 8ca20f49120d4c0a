// Carries out jobs on the engine. It has no thread of its own.
#pragma once

#include <map>
#include <memory>

#include <atomic>
#include "baton/agent/jobs.h"
#include "baton/agent/kept_shares.h"
#include "baton/agent/owned_data.h"

namespace baton {

/// What the device's owner allows. Between these and the experiment's, the lower limit wins; 0 is no limit.
struct DeviceLimits {
  int threads = 0;
  int64_t memory_bytes = 0;
  std::string backend = "auto";
  OwnerRules owner;
  /// Where it keeps the shares of this run.
  std::filesystem::path shares;

  /// The limit on memory, or the machine's memory if that is less.
  int64_t usable_bytes() const;
};

class Worker {
 public:
  explicit Worker(DeviceLimits limits)
      : limits_(std::move(limits)), data_(limits_.owner), shares_(limits_.shares) {}

  /// Never throws: an error comes back as a Failure.
  JobResult execute(Job job);

  /// Grows with every job and kernel. Any thread may read it.
  int64_t work() const { return work_.load(std::memory_order_relaxed); }

 private:
  Ready run(LoadJob& job);
  TaskDone run(TaskJob& job);
  Updated run(UpdateJob& job);
  Saved run(SaveJob& job);
  Fed run(FeedJob& job);
  Description run(Describe& job) { return data_.describe(job); }

  DeviceLimits limits_;
  OwnedData data_;
  KeptShares shares_;
  std::unique_ptr<Backend> backend_;
  std::map<int, Stage> stages_;
  std::atomic<int64_t> work_ = 0;
};

}  // namespace baton
