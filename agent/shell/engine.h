// Runs a Worker's jobs, one at a time, while the shell goes on sending heartbeats.
#pragma once

#include <functional>

#include "baton/agent/worker/worker.h"

namespace baton {

class Engine {
 public:
  /// It gets each result, and may start the next job.
  using Finished = std::function<void(JobResult)>;

  virtual ~Engine() = default;

  /// It returns before the job has begun.
  virtual void start(Job job) = 0;
  virtual const Worker& worker() const = 0;
  /// The time of all tasks so far.
  virtual double computing_s() const = 0;
  /// From now on, each task takes this many times its processor time.
  virtual void slow_down(double factor) = 0;
};

}  // namespace baton
