// Runs a Worker on a thread of its own, so that computing overlaps sending and never delays a heartbeat.
#pragma once

#include <condition_variable>
#include <mutex>
#include <optional>
#include <thread>

#include "baton/agent/worker/worker.h"

namespace baton {

class EngineThread {
 public:
  /// `finished` gets each result on this thread, and may start the next job.
  EngineThread(DeviceLimits limits, std::function<void(JobResult)> finished);
  /// Waits for the job that is running.
  ~EngineThread();

  /// One job at a time.
  void start(Job job);

  int64_t work() const { return worker_.work(); }
  bool awaits_owner() const { return worker_.awaits_owner(); }
  /// The time of all tasks so far.
  double computing_s() const { return computing_s_; }
  /// Whether no job is running, after waiting for up to `timeout_ms`.
  bool wait_idle(int64_t timeout_ms);

  /// From now on, each task takes this many times its processor time.
  void slow_down(double factor);

 private:
  void serve();
  void sleep_until_over(std::unique_lock<std::mutex>& lock, double start_ms, double duration_ms);

  Worker worker_;
  std::function<void(JobResult)> finished_;
  /// Guards the members from `job_` to `overslept_ms_`.
  std::mutex mutex_;
  std::condition_variable wake_;
  /// The job that the thread has not taken yet.
  std::optional<Job> job_;
  bool running_ = false;
  bool stopping_ = false;
  double slowdown_ = 1;
  double overslept_ms_ = 0;
  std::atomic<double> computing_s_ = 0;
  std::thread thread_;
};

}  // namespace baton
