#include "baton/agent/engine_thread.h"

namespace baton {

EngineThread::EngineThread(DeviceLimits limits)
    : worker_(std::move(limits)), thread_(&EngineThread::serve, this) {}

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

std::optional<JobResult> EngineThread::take_result() {
  if (!done_.answer()) return std::nullopt;
  const std::scoped_lock lock(mutex_);
  return std::exchange(result_, std::nullopt);
}

bool EngineThread::wait_idle(int64_t timeout_ms) {
  std::unique_lock lock(mutex_);
  return wake_.wait_for(lock, std::chrono::milliseconds(timeout_ms), [this] { return !running_; });
}

void EngineThread::serve() {
  while (true) {
    std::unique_lock lock(mutex_);
    wake_.wait(lock, [this] { return stopping_ || job_; });
    if (stopping_ || !job_) return;
    Job job = *std::exchange(job_, std::nullopt);
    lock.unlock();
    JobResult result = worker_.execute(std::move(job));
    lock.lock();
    result_ = std::move(result);
    running_ = false;
    lock.unlock();
    wake_.notify_all();
    done_.ring();
  }
}

}  // namespace baton
