#include "baton/orchestrator/run/work_queue.h"

namespace baton {

void WorkQueue::post(std::function<void()> work) {
  {
    const std::scoped_lock lock(mutex_);
    if (is_closed_) return;
    queued_.push_back(std::move(work));
  }
  changed_.notify_one();
}

void WorkQueue::serve() {
  while (true) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [this] { return is_closed_ || !queued_.empty(); });
    if (queued_.empty()) return;
    const std::function<void()> work = std::move(queued_.front());
    queued_.pop_front();
    lock.unlock();
    work();
  }
}

void WorkQueue::close() {
  const std::scoped_lock lock(mutex_);
  is_closed_ = true;
  changed_.notify_all();
}

void WorkQueue::abandon() {
  const std::scoped_lock lock(mutex_);
  queued_.clear();
  is_closed_ = true;
  changed_.notify_all();
}

}  // namespace baton
