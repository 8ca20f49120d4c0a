#include "baton/agent/engine_thread.h"

namespace baton {

EngineThread::EngineThread(DeviceLimits limits) : thread_(&EngineThread::serve, this, std::move(limits)) {}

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
  }
  wake_.notify_one();
}

std::optional<JobResult> EngineThread::take_result() {
  if (!done_.answer()) return std::nullopt;
  const std::scoped_lock lock(mutex_);
  return std::exchange(result_, std::nullopt);
}

void EngineThread::serve(DeviceLimits limits) {
  Worker worker(std::move(limits));
  while (true) {
    std::unique_lock lock(mutex_);
    wake_.wait(lock, [this] { return stopping_ || job_; });
    if (stopping_ || !job_) return;
    Job job = *std::exchange(job_, std::nullopt);
    lock.unlock();
    JobResult result = worker.execute(std::move(job));
    lock.lock();
    result_ = std::move(result);
    lock.unlock();
    done_.ring();
  }
}

}  // namespace baton
