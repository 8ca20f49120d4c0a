// The Engine of a browser's tab, which has one thread for everything. A job runs when the tab says so, and
// share_thread() lets the shell send its heartbeats meanwhile.
#pragma once

#include "baton/agent/shell/engine.h"

namespace baton {

class TabEngine final : public Engine {
 public:
  /// Without `has_common_arithmetic`, its results say that its arithmetic is another.
  TabEngine(DeviceLimits limits, bool has_common_arithmetic, Finished finished)
      : worker_(std::move(limits)),
        has_common_arithmetic_(has_common_arithmetic),
        finished_(std::move(finished)) {}

  void start(Job job) override { job_ = std::move(job); }
  const Worker& worker() const override { return worker_; }
  double computing_s() const override { return computing_s_; }
  void slow_down(double factor) override { slowdown_ = factor; }

  bool has_job() const { return job_.has_value(); }
  /// Returns whether the job may have written files, which must be stored before anyone learns its result.
  bool run_job();
  /// Passes the result on, if there is one and it is due. Returns how long it is until then, or else nothing.
  std::optional<double> deliver();

 private:
  Worker worker_;
  bool has_common_arithmetic_;
  Finished finished_;
  std::optional<Job> job_;
  std::optional<JobResult> result_;
  double due_ms_ = 0;
  double slowdown_ = 1;
  double computing_s_ = 0;
};

}  // namespace baton
