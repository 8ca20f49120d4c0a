#include "baton/agent/shell/line_printer.h"

#include "baton/engine/platform/system.h"

namespace baton {

LinePrinter::LinePrinter(std::function<void(const std::string&)> write) : write_(std::move(write)) {
  if (kHasHelperThreads) thread_ = std::thread(&LinePrinter::serve, this);
}

LinePrinter::~LinePrinter() {
  if (!kHasHelperThreads) return;
  {
    const std::scoped_lock lock(mutex_);
    is_stopping_ = true;
  }
  changed_.notify_one();
  thread_.join();
}

void LinePrinter::print(std::string line) {
  if (!kHasHelperThreads) return write_(line);
  {
    const std::scoped_lock lock(mutex_);
    waiting_.push_back(std::move(line));
    if (waiting_.size() > kMostWaiting) waiting_.pop_front();
  }
  changed_.notify_one();
}

void LinePrinter::serve() {
  std::unique_lock lock(mutex_);
  while (true) {
    changed_.wait(lock, [this] { return is_stopping_ || !waiting_.empty(); });
    // Even when stopping, the waiting lines are written first.
    if (waiting_.empty()) return;
    const std::string line = std::move(waiting_.front());
    waiting_.pop_front();
    lock.unlock();
    write_(line);
    lock.lock();
  }
}

}  // namespace baton
