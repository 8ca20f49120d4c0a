// Runs a Worker on a thread of its own, so that computing overlaps sending and never delays a heartbeat.
#pragma once

#include <condition_variable>
#include <mutex>
#include <optional>
#include <thread>

#include "baton/agent/shell/engine.h"

namespace baton {

class EngineThread final : public Engine {
 public:
  /// `finished` is called on this thread.
  EngineThread(DeviceLimits limits, Finished finished);
  /// Waits for the job that is running.
  ~EngineThread() override;

  void start(Job job) override;
  const Worker& worker() const override { return worker_; }
  double computing_s() const override { return computing_s_; }
  void slow_down(double factor) override;

  /// Whether no job is running, after waiting for up to `timeout_ms`.
  bool wait_idle(int64_t timeout_ms);

 private:
  void serve();
  void sleep_until_over(std::unique_lock<std::mutex>& lock, double start_ms, double duration_ms);

  Worker worker_;
  Finished finished_;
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
