#include "baton/agent/host/engine_thread.h"

#include <algorithm>

#include "baton/engine/platform/system.h"

namespace baton {

EngineThread::EngineThread(DeviceLimits limits, Finished finished)
    : worker_(std::move(limits)), finished_(std::move(finished)), thread_(&EngineThread::serve, this) {}

EngineThread::~EngineThread() {
  {
    const std::scoped_lock lock(mutex_);
    stopping_ = true;
  }
  wake_.notify_one();
  thread_.join();
}

void EngineThread::start(Job job) {
  {
    const std::scoped_lock lock(mutex_);
    job_ = std::move(job);
    running_ = true;
  }
  wake_.notify_one();
}

bool EngineThread::wait_idle(int64_t timeout_ms) {
  std::unique_lock lock(mutex_);
  return wake_.wait_for(lock, std::chrono::milliseconds(timeout_ms), [this] { return !running_; });
}

void EngineThread::slow_down(double factor) {
  const std::scoped_lock lock(mutex_);
  slowdown_ = factor;
}

// Stretches a job to an emulated duration. Time that other processes took from the job counts as part of the
// sleep, so many slow devices can share a core. What one sleep takes too long comes off the next.
void EngineThread::sleep_until_over(std::unique_lock<std::mutex>& lock, double start_ms, double duration_ms) {
  constexpr double kMostCarriedMs = 5;
  const double end_ms = start_ms + duration_ms - overslept_ms_;
  wake_.wait_for(lock, std::chrono::duration<double, std::milli>(end_ms - monotonic_ms()),
                 [this] { return stopping_; });
  overslept_ms_ = std::min(monotonic_ms() - end_ms, kMostCarriedMs);
}

void EngineThread::serve() {
  while (true) {
    std::unique_lock lock(mutex_);
    wake_.wait(lock, [this] { return stopping_ || job_; });
    if (stopping_ || !job_) return;
    Job job = *std::move(job_);
    job_.reset();
    lock.unlock();
    const double start_ms = monotonic_ms();
    const double start_cpu_ms = thread_cpu_ms();
    JobResult result = worker_.execute(std::move(job));
    lock.lock();
    if (auto* profile = std::get_if<Profile>(&result)) profile->pace *= slowdown_;
    if (auto* done = std::get_if<TaskDone>(&result)) {
      if (slowdown_ > 1) sleep_until_over(lock, start_ms, (thread_cpu_ms() - start_cpu_ms) * slowdown_);
      done->start_s = start_ms / 1000;
      done->seconds = (monotonic_ms() - start_ms) / 1000;
      computing_s_ = computing_s_ + done->seconds;
    }
    lock.unlock();
    finished_(std::move(result));
    lock.lock();
    // The result may have started the next job already.
    running_ = job_.has_value();
    if (!running_) wake_.notify_all();
  }
}

}  // namespace baton
