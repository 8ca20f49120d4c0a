// Carries out jobs on the engine. It has no thread of its own.
#pragma once

#include <map>
#include <memory>

#include "baton/agent/jobs.h"

namespace baton {

/// What the device's owner allows. Between these and the experiment's, the lower limit wins; 0 is no limit.
struct DeviceLimits {
  int threads = 0;
  int64_t memory_bytes = 0;
  std::string backend = "auto";
};

class Worker {
 public:
  explicit Worker(DeviceLimits limits) : limits_(std::move(limits)) {}

  /// Never throws: an error comes back as a Failure.
  JobResult execute(Job job);

 private:
  Ready run(LoadJob& job);
  TaskDone run(TaskJob& job);
  Updated run(UpdateJob& job);
  Saved run(SaveJob& job);

  DeviceLimits limits_;
  std::unique_ptr<Backend> backend_;
  std::map<int, Stage> stages_;
};

}  // namespace baton
